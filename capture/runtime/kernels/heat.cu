// Draws power, and computes nothing of use. Operands are random, since zeroes switch no transistors.

__device__ inline unsigned random_bits(unsigned& state) {
    state = state * 1664525u + 1013904223u;
    return (state ^ state >> 15) * 2246822519u;
}

extern "C" __global__ void __launch_bounds__(THREADS) heat(u64 loops, Tally* tally) {
    unsigned state = blockIdx.x * THREADS + threadIdx.x;
    float sums[8][4] = {};
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    // The matrix units. Each word is two half-precision numbers of either sign, from 0.125 to 2.
    unsigned a[2][4], b[4][2];
    for (int i = 0; i < 8; i++) {
        a[i / 4][i % 4] = random_bits(state) & 0x8fff8fffu | 0x30003000u;
        b[i / 2][i % 2] = random_bits(state) & 0x8fff8fffu | 0x30003000u;
    }
    for (u64 loop = 0; loop < loops; loop++) {
#pragma unroll
        for (int i = 0; i < 16; i++) {
            float* sum = sums[i % 8];
            const unsigned *left = a[i % 2], *right = b[(i + i / 4) % 4];
            asm volatile(
                "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
                : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
                : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[0]), "r"(right[1]));
        }
    }
#else
    // Multiply-adds. x * x + c wanders between -2 and 2 for ever, and never settles.
    for (int i = 0; i < 32; i++) sums[i / 4][i % 4] = (int)random_bits(state) / 2147483648.0f;
    for (u64 loop = 0; loop < 2 * loops; loop++) {
#pragma unroll
        for (int i = 0; i < 32; i++) sums[i / 4][i % 4] = sums[i / 4][i % 4] * sums[i / 4][i % 4] - 1.9f;
    }
#endif
    float total = 0;
    for (int i = 0; i < 32; i++) total += sums[i / 4][i % 4];
    if (total == 0.123f) tally->unused[0] = 1;  // so that the compiler keeps the work
}
