// What generated kernels use beside plain C++. It needs no header, so that NVRTC alone can compile a model.

#ifdef __CUDACC_RTC__
typedef signed char int8_t;
typedef unsigned char uint8_t;
typedef short int16_t;
typedef unsigned short uint16_t;
typedef int int32_t;
typedef unsigned uint32_t;
typedef long long int64_t;
typedef unsigned long long uint64_t;
#define INT32_MIN (-2147483647 - 1)
#define INT64_MIN (-9223372036854775807LL - 1)
#define INFINITY __int_as_float(0x7f800000)
#define NAN __int_as_float(0x7fc00000)
#else
#include <math.h>
#include <stdint.h>
#endif

#define DEVICE __device__ __forceinline__
#define _Bool bool
#define _Float16 Half

struct Half {
  uint16_t bits;
  Half() = default;
  template <class T> DEVICE Half(T value) { asm("cvt.rn.f16.f64 %0, %1;" : "=h"(bits) : "d"((double)value)); }
  DEVICE operator float() const {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
  }
};

DEVICE int group_index() { return blockIdx.x; }
DEVICE int member_index() { return threadIdx.x; }

// From sm_90 on, a kernel may start while earlier ones still run. It must await them before it touches the arena.
#if __CUDA_ARCH__ >= 900
DEVICE void admit_next_kernel() { asm volatile("griddepcontrol.launch_dependents;"); }
DEVICE void await_earlier_kernels() { asm volatile("griddepcontrol.wait;" ::: "memory"); }
#else
DEVICE void admit_next_kernel() {}
DEVICE void await_earlier_kernels() {}
#endif

// The value of the lane whose number differs from this one's by `mask`.
template <class T> DEVICE T exchange(T value, int mask) { return (T)__shfl_xor_sync(~0u, value, mask); }

// Registers are read as any type, which C++ allows only through `memcpy`. Memory is aligned for its one access.
template <class T> DEVICE T from_registers(const uint8_t *registers) {
  T value;
  memcpy(&value, registers, sizeof value);
  return value;
}
template <class T> DEVICE void to_registers(uint8_t *registers, T value) { memcpy(registers, &value, sizeof value); }
template <class T> DEVICE void read(uint8_t *registers, const uint8_t *memory, bool exists = true) {
  if (exists) to_registers<T>(registers, *(const T *)memory);
}
template <class T> DEVICE void write(uint8_t *memory, const uint8_t *registers) {
  *(T *)memory = from_registers<T>(registers);
}

// Shared memory, in slots of 16 bytes. Copies into it are asynchronous, and are awaited stage by stage.
DEVICE uint4 *slots() {
  __shared__ uint4 memory[3072];
  return memory;
}
DEVICE void stage(int slot, const uint8_t *memory) {
  uint32_t address = __cvta_generic_to_shared(slots() + slot);
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(address), "l"(memory) : "memory");
}
DEVICE void stage_or_fill(int slot, const uint8_t *memory, bool exists, uint32_t byte) {
  uint32_t word = byte * 0x01010101u;
  if (exists) stage(slot, memory);
  else slots()[slot] = make_uint4(word, word, word, word);
}
DEVICE void end_stage() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int pending> DEVICE void await_stages() {
  asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory");
  __syncthreads();
}
DEVICE void read_staged(uint8_t *registers, int slot) { to_registers(registers, slots()[slot]); }

// Byte i of each of four words, in word i.
DEVICE void transpose_bytes(uint8_t *registers, uint32_t a, uint32_t b, uint32_t c, uint32_t d) {
  uint32_t low_ab = __byte_perm(a, b, 0x5140), high_ab = __byte_perm(a, b, 0x7362);
  uint32_t low_cd = __byte_perm(c, d, 0x5140), high_cd = __byte_perm(c, d, 0x7362);
  to_registers(registers, make_uint4(__byte_perm(low_ab, low_cd, 0x5410), __byte_perm(low_ab, low_cd, 0x7632),
                                     __byte_perm(high_ab, high_cd, 0x5410), __byte_perm(high_ab, high_cd, 0x7632)));
}

// saturate_<data>: `count` int32 values as bytes. An instruction narrows two, and shifts the earlier ones up.
// dot_<data>_<weights>: a sum, plus the products of four bytes of data and four weights.
// product_<data>: a warp's 16x8 sums, plus the product of 16x32 int8 weights and 32x8 bytes of data.
#define FOR_DATA(name, word, byte)                                                                              \
  template <int count> DEVICE void saturate_##name(uint8_t *bytes, const uint8_t *values) {                     \
    _Pragma("unroll") for (int first = 0; first < count; first += 4) {                                          \
      uint32_t packed = 0;                                                                                      \
      _Pragma("unroll") for (int index = first + (count < 4 ? 0 : 2); index >= first; index -= 2) {             \
        int2 pair = from_registers<int2>(values + 4 * index);                                                   \
        asm("cvt.pack.sat." byte ".s32.b32 %0, %1, %2, %0;" : "+r"(packed) : "r"(pair.y), "r"(pair.x));         \
      }                                                                                                         \
      memcpy(bytes + first, &packed, count < 4 ? count : 4);                                                    \
    }                                                                                                           \
  }                                                                                                             \
  DEVICE int dot_##name##_int8(int sum, uint32_t data, const uint8_t *weights) {                                \
    asm("dp4a." word ".s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(data), "r"(from_registers<int>(weights)));        \
    return sum;                                                                                                 \
  }                                                                                                             \
  DEVICE int dot_##name##_int16(int sum, uint32_t data, const uint8_t *weights) {                               \
    int2 pairs = from_registers<int2>(weights);                                                                 \
    asm("dp2a.lo.s32." word " %0, %1, %2, %0;" : "+r"(sum) : "r"(pairs.x), "r"(data));                          \
    asm("dp2a.hi.s32." word " %0, %1, %2, %0;" : "+r"(sum) : "r"(pairs.y), "r"(data));                          \
    return sum;                                                                                                 \
  }                                                                                                             \
  DEVICE void product_##name(uint8_t *sums, const uint8_t *weights, const uint8_t *data) {                      \
    int4 c = from_registers<int4>(sums), a = from_registers<int4>(weights);                                     \
    int2 b = from_registers<int2>(data);                                                                        \
    asm volatile("mma.sync.aligned.m16n8k32.row.col.s32.s8." byte ".s32 "                                       \
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                              \
                 : "+r"(c.x), "+r"(c.y), "+r"(c.z), "+r"(c.w)                                                   \
                 : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));                                 \
    to_registers(sums, c);                                                                                      \
  }
FOR_DATA(int8, "s32", "s8")
FOR_DATA(uint8, "u32", "u8")
