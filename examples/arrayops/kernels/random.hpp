// Random numbers that depend only on the seed and the element's index, so on no thread or device.

// Number `index` of the SplitMix64 sequence that starts at `seed`.
static ON_DEVICE uint64_t random_bits(uint64_t seed, uint64_t index) {
    uint64_t z = seed + (index + 1) * 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return z ^ z >> 31;
}

// Keeps only as many bits as T holds, so that nothing rounds up to 1.
template <class T> static ON_DEVICE T fraction(uint64_t bits) {
    constexpr int digits = sizeof(T) == 4 ? 24 : 53;
    return T(bits >> (64 - digits)) / T(uint64_t{1} << digits);
}

template <class T>
static void uniform(pfo::Context context, pfo::List<int64_t>, int64_t seed, Out<T> x) {
    for_each(context, x.size(),
             [=] ON_DEVICE(int64_t i) { x[i] = fraction<T>(random_bits(seed, i)); });
}
KERNELS(uniform);

// The Box-Muller transform.
template <class T>
static void normal(pfo::Context context, pfo::List<int64_t>, int64_t seed, Out<T> x) {
    for_each(context, x.size(), [=] ON_DEVICE(int64_t i) {
        double radius = sqrt(-2 * log(1 - fraction<double>(random_bits(seed, 2 * i))));
        x[i] = T(radius * cos(2 * M_PI * fraction<double>(random_bits(seed, 2 * i + 1))));
    });
}
KERNELS(normal);
