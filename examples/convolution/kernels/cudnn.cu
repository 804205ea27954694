// The GPU's kernels: cuDNN's, and two small ones for the bias.
#include "arrays.hpp"

#include <algorithm>
#include <cudnn.h>
#include <map>
#include <memory>
#include <mutex>
#include <string>

// What cuDNN calls a dtype, and the type of its arithmetic, which is also that of the factors.
template <class T> constexpr cudnnDataType_t DTYPE = CUDNN_DATA_FLOAT;
template <> constexpr cudnnDataType_t DTYPE<double> = CUDNN_DATA_DOUBLE;
template <> constexpr cudnnDataType_t DTYPE<pfo::float16> = CUDNN_DATA_HALF;
template <> constexpr cudnnDataType_t DTYPE<pfo::bfloat16> = CUDNN_DATA_BFLOAT16;
template <class T> using Real = std::conditional_t<std::is_same_v<T, double>, double, float>;

#define REQUIRE(call) require(call, #call)
static void require(cudnnStatus_t status, string_view call) {
    if (status == CUDNN_STATUS_SUCCESS) return;
    std::string function(call.substr(0, call.find('(')));
    throw std::runtime_error(function + " gave " + cudnnGetErrorString(status));
}

static int narrow(int64_t number) {
    if (number <= INT32_MAX) return int(number);
    throw std::invalid_argument("cuDNN takes sizes below 2**31, not " + std::to_string(number));
}

// The handle of the call's GPU, on the call's stream. Handles are slow to make, so each is kept.
// Only one thread may use it, so it stays locked while the call queues its work.
class Handle {
  public:
    explicit Handle(pfo::Context context) {
        static std::map<int, cudnnHandle_t> handles;
        cudnnHandle_t &kept = handles[context.device_index()];
        if (!kept) REQUIRE(cudnnCreate(&kept));
        REQUIRE(cudnnSetStream(handle = kept, context.stream()));
    }
    operator cudnnHandle_t() const { return handle; }

  private:
    static inline std::mutex mutex;
    std::lock_guard<std::mutex> lock{mutex};
    cudnnHandle_t handle;
};

template <class S> static auto owned(cudnnStatus_t (*create)(S **), cudnnStatus_t (*destroy)(S *)) {
    S *descriptor;
    require(create(&descriptor), "making a descriptor");
    return std::unique_ptr<S, decltype(destroy)>(descriptor, destroy);
}

template <class T> static auto images(Array<const T> x) {
    auto made = owned(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor);
    Shape s(x);
    narrow(x.size());
    REQUIRE(cudnnSetTensor4dDescriptor(made.get(), CUDNN_TENSOR_NCHW, DTYPE<T>, s.items, s.channels,
                                       s.rows, s.columns));
    return made;
}

template <class T> static auto filters(Array<const T> weight) {
    auto made = owned(cudnnCreateFilterDescriptor, cudnnDestroyFilterDescriptor);
    Shape s(weight);
    narrow(weight.size());
    REQUIRE(cudnnSetFilter4dDescriptor(made.get(), DTYPE<T>, CUDNN_TENSOR_NCHW, s.items, s.channels,
                                       s.rows, s.columns));
    return made;
}

template <class T>
static auto convolution(Pair stride, Pair padding, Pair dilation, int64_t groups) {
    auto made = owned(cudnnCreateConvolutionDescriptor, cudnnDestroyConvolutionDescriptor);
    REQUIRE(cudnnSetConvolution2dDescriptor(
        made.get(), narrow(padding[0]), narrow(padding[1]), narrow(stride[0]), narrow(stride[1]),
        narrow(dilation[0]), narrow(dilation[1]), CUDNN_CROSS_CORRELATION, DTYPE<Real<T>>));
    REQUIRE(cudnnSetConvolutionGroupCount(made.get(), narrow(groups)));
    // Tensor cores would round float32 to TF32.
    cudnnMathType_t math = sizeof(T) == 2   ? CUDNN_TENSOR_OP_MATH
                           : sizeof(T) == 4 ? CUDNN_FMA_MATH
                                            : CUDNN_DEFAULT_MATH;
    REQUIRE(cudnnSetConvolutionMathType(made.get(), math));
    return made;
}

static auto pooling(string_view kind, Pair size, Pair stride, Pair padding) {
    auto made = owned(cudnnCreatePoolingDescriptor, cudnnDestroyPoolingDescriptor);
    cudnnPoolingMode_t mode = kind == "max" ? CUDNN_POOLING_MAX_DETERMINISTIC
                                            : CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING;
    REQUIRE(cudnnSetPooling2dDescriptor(made.get(), mode, CUDNN_PROPAGATE_NAN, narrow(size[0]),
                                        narrow(size[1]), narrow(padding[0]), narrow(padding[1]),
                                        narrow(stride[0]), narrow(stride[1])));
    return made;
}

// A convolution and its two gradients each make c of a and b, by three functions of the same form:
// to rank the algorithms, to ask for one's workspace, and to run it.
template <class Choice, class T, class Rank, class Measure, class Run, class A, class B, class C>
static void convolve(pfo::Context context, Rank rank, Measure measure, Run run,
                     cudnnConvolutionDescriptor_t how, A *a, Array<const T> a_data, B *b,
                     Array<const T> b_data, C *c, Array<T> c_data) {
    const Real<T> one = 1, zero = 0;
    Handle handle(context);
    Choice choices[16];
    int count = 0;
    require(rank(handle, a, b, how, c, 16, &count, choices), "ranking cuDNN's algorithms");
    std::stable_partition(choices, choices + count,
                          [](Choice &each) { return each.determinism == CUDNN_DETERMINISTIC; });
    cudnnStatus_t status = CUDNN_STATUS_NOT_SUPPORTED;
    for (int i = 0; i < count && status != CUDNN_STATUS_SUCCESS; ++i) {
        size_t bytes = 0;
        if (choices[i].status || measure(handle, a, b, how, c, choices[i].algo, &bytes)) continue;
        status = run(handle, &one, a, a_data.data(), b, b_data.data(), how, choices[i].algo,
                     context.scratch(bytes), bytes, &zero, c, c_data.data());
    }
    require(status, "cuDNN's convolution");
}

template <class T> static __global__ void add_bias(Shape shape, Array<const T> bias, Array<T> y) {
    int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (i < y.size()) y[i] += bias[shape.channel_of(i)];
}

// A warp for each channel.
template <class T>
static __global__ void sum_channels(Shape shape, Array<const T> x, Array<T> sums) {
    double total = 0;
    for (int64_t item = 0; item < shape.items; ++item)
        for (int64_t i = threadIdx.x; i < shape.pixels(); i += 32)
            total += x[(item * shape.channels + blockIdx.x) * shape.pixels() + i];
    for (int gap = 16; gap > 0; gap /= 2) total += __shfl_down_sync(~0u, total, gap);
    if (threadIdx.x == 0) sums[blockIdx.x] = T(total);
}

template <class T>
static void conv2d(pfo::Context context, Array<const T> x, Array<const T> weight,
                   optional<Array<const T>> bias, Pair stride, Pair padding, Pair dilation,
                   int64_t groups, Array<T> y) {
    if (y.size() == 0) return; // cuDNN refuses empty arrays
    convolve<cudnnConvolutionFwdAlgoPerf_t>(
        context, cudnnGetConvolutionForwardAlgorithm_v7, cudnnGetConvolutionForwardWorkspaceSize,
        cudnnConvolutionForward, convolution<T>(stride, padding, dilation, groups).get(),
        images(x).get(), x, filters(weight).get(), weight, images<T>(y).get(), y);
    if (bias) add_bias<<<(y.size() + 255) / 256, 256, 0, context.stream()>>>(Shape(y), *bias, y);
}
KERNELS(conv2d, cuda);

template <class T>
static void conv2d_backward(pfo::Context context, Array<const T> d_y, Array<const T> x,
                            Array<const T> weight, Pair stride, Pair padding, Pair dilation,
                            int64_t groups, optional<Array<T>> d_x, optional<Array<T>> d_weight,
                            optional<Array<T>> d_bias) {
    cudaStream_t stream = context.stream();
    if (d_bias) sum_channels<<<narrow(d_bias->size()), 32, 0, stream>>>(Shape(d_y), d_y, *d_bias);
    if (d_y.size() == 0) {
        if (d_weight) cudaMemsetAsync(d_weight->data(), 0, d_weight->size() * sizeof(T), stream);
        return;
    }
    auto how = convolution<T>(stride, padding, dilation, groups);
    auto in = images(x), out = images(d_y);
    auto filter = filters(weight);
    if (d_x)
        convolve<cudnnConvolutionBwdDataAlgoPerf_t>(
            context, cudnnGetConvolutionBackwardDataAlgorithm_v7,
            cudnnGetConvolutionBackwardDataWorkspaceSize, cudnnConvolutionBackwardData, how.get(),
            filter.get(), weight, out.get(), d_y, in.get(), *d_x);
    if (d_weight)
        convolve<cudnnConvolutionBwdFilterAlgoPerf_t>(
            context, cudnnGetConvolutionBackwardFilterAlgorithm_v7,
            cudnnGetConvolutionBackwardFilterWorkspaceSize, cudnnConvolutionBackwardFilter,
            how.get(), in.get(), x, out.get(), d_y, filter.get(), *d_weight);
}
KERNELS(conv2d_backward, cuda);

template <class T>
static void pool2d(pfo::Context context, Array<const T> x, string_view kind, Pair size, Pair stride,
                   Pair padding, Array<T> y) {
    if (y.size() == 0) return;
    const Real<T> one = 1, zero = 0;
    REQUIRE(cudnnPoolingForward(Handle(context), pooling(kind, size, stride, padding).get(), &one,
                                images(x).get(), x.data(), &zero, images<T>(y).get(), y.data()));
}
KERNELS(pool2d, cuda);

template <class T>
static void pool2d_backward(pfo::Context context, Array<const T> d_y, Array<const T> y,
                            Array<const T> x, string_view kind, Pair size, Pair stride,
                            Pair padding, Array<T> d_x) {
    if (y.size() == 0) return;
    const Real<T> one = 1, zero = 0;
    auto in = images(x), out = images(y);
    REQUIRE(cudnnPoolingBackward(Handle(context), pooling(kind, size, stride, padding).get(), &one,
                                 out.get(), y.data(), out.get(), d_y.data(), in.get(), x.data(),
                                 &zero, in.get(), d_x.data()));
}
KERNELS(pool2d_backward, cuda);
