// Calls libquant and the example plugins from several threads, with values known by hand.
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "gsl_ops.h"
#include "quant_ops.h"
#include "searching_ops.h"
#include "special_ops.h"
#include "training_ops.h"
#include "zstd_ops.h"

#define REQUIRE(condition)                                                                         \
    ((condition) ? void() : (std::fprintf(stderr, "line %d\n", __LINE__), std::exit(1)))

template <class T> struct Tensor : DLTensor {
    std::vector<T> values;
    std::vector<int64_t> sizes;

    Tensor(std::vector<T> given, std::vector<int64_t> axes)
        : DLTensor{}, values(given), sizes(axes) {
        data = values.data(), shape = sizes.data(), ndim = int(sizes.size());
        device = {kDLCPU, 0};
        int code = std::is_floating_point_v<T> ? kDLFloat : std::is_signed_v<T> ? kDLInt : kDLUInt;
        dtype = {uint8_t(code), sizeof(T) * 8, 1};
    }
    Tensor(std::vector<T> given) : Tensor(given, {int64_t(given.size())}) {}
    Tensor(const Tensor &) = delete;
};

template <void (*free_tensor)(DLTensor *, void *)> struct Output {
    DLTensor *tensor = nullptr;
    ~Output() { free_tensor(tensor, nullptr); }
    template <class T> T at(int64_t i) const { return static_cast<T *>(tensor->data)[i]; }
};

static bool is_near(double a, double b) { return std::abs(a - b) < 1e-5 * (1 + std::abs(b)); }

static void quantized_layer() {
    std::vector<float> weights(256 * 64);
    for (size_t i = 0; i < weights.size(); ++i)
        weights[i] = float(int(i % 16) - 8); // exact in q4_0
    Tensor<float> weight(weights, {256, 64}), x(std::vector<float>(3 * 64, 1), {3, 64});
    Output<quant_ops_free_tensor> blocks, y;
    REQUIRE(!quant_ops_quantize_q4_0(&weight, &blocks.tensor, nullptr));
    REQUIRE(!quant_ops_linear_q4_0(&x, blocks.tensor, nullptr, &y.tensor, nullptr));
    REQUIRE(y.tensor->shape[1] == 256 && y.at<float>(3 * 256 - 1) == -32);
}

static void elementwise(const gsl_ops_Spline *spline) {
    Tensor<double> a({2, 3}, {2, 1}), b({1, 2, 3}), x({0.5, 2.5});
    Output<special_ops_free_tensor> beta;
    REQUIRE(!special_ops_betaln(&a, &b, &beta.tensor, nullptr));
    REQUIRE(is_near(beta.at<double>(5), std::log(1.0 / 30)));
    Output<gsl_ops_free_tensor> y;
    REQUIRE(!gsl_ops_at(spline, &x, &y.tensor, nullptr) && is_near(y.at<double>(1), 6));
}

static void searches(const searching_ops_Tree *tree) {
    Tensor<float> x({3, 1, 3, 2, 3}), near({4.9f, 5.1f}, {1, 2});
    Output<searching_ops_free_tensor> values, inverse, counts, distances, indices;
    REQUIRE(!searching_ops_unique(&x, &values.tensor, &inverse.tensor, &counts.tensor, nullptr));
    REQUIRE(values.tensor->shape[0] == 3 && counts.at<int64_t>(2) == 3);
    REQUIRE(!searching_ops_query(tree, &near, 1, &distances.tensor, &indices.tensor, nullptr));
    REQUIRE(indices.at<int64_t>(0) == 1);
}

static void dropout() {
    Tensor<float> x(std::vector<float>(1000, 1));
    Tensor<int64_t> seeds[] = {{{7}, {1}}, {{7}, {1}}, {{8}, {1}}};
    Output<training_ops_free_tensor> y[3];
    for (int i = 0; i < 3; ++i)
        REQUIRE(!training_ops_dropout(&x, 0.5, &seeds[i], &y[i].tensor, nullptr));
    REQUIRE(!std::memcmp(y[0].tensor->data, y[1].tensor->data, 4000));
    REQUIRE(std::memcmp(y[0].tensor->data, y[2].tensor->data, 4000));
    REQUIRE(training_ops_dropout(&x, 0.5, nullptr, &y[0].tensor, nullptr) ==
            PFO_STATUS_VALUE_ERROR);
}

static void round_trip(zstd_ops_Compressor *compressor, uint8_t byte) {
    Tensor<uint8_t> data(std::vector<uint8_t>(5000, byte));
    PfoBytes frame, back;
    REQUIRE(!zstd_ops_compress(compressor, &data, &frame, nullptr) && frame.count < 100);
    Tensor<uint8_t> packed(std::vector<uint8_t>(frame.items, frame.items + frame.count));
    REQUIRE(!zstd_ops_decompress(&packed, 5000, &back, nullptr));
    REQUIRE(std::string(back.items, back.count) == std::string(5000, char(byte)));
    zstd_ops_free_items(frame.items);
    zstd_ops_free_items(back.items);
}

int main() {
    Tensor<double> x({0, 1, 2, 3}), y({1, 3, 5, 7});
    Tensor<float> points({0, 0, 5, 5, 9, 0}, {3, 2});
    gsl_ops_Spline *spline;
    searching_ops_Tree *tree;
    zstd_ops_Compressor *compressor;
    REQUIRE(!gsl_ops_spline(&x, &y, &spline, nullptr));
    REQUIRE(!searching_ops_kd_tree(&points, &tree, nullptr));
    REQUIRE(!zstd_ops_compressor(3, "fast", &compressor, nullptr, nullptr));
    std::vector<std::thread> threads;
    for (uint8_t number = 0; number < 4; ++number)
        threads.emplace_back([=] {
            for (int round = 0; round < 10; ++round) {
                quantized_layer();
                elementwise(spline);
                searches(tree);
                dropout();
                round_trip(compressor, number);
            }
        });
    for (std::thread &thread : threads) thread.join();
    gsl_ops_free_object(spline);
    searching_ops_free_object(tree);
    zstd_ops_free_object(compressor);
    std::puts("done");
}
