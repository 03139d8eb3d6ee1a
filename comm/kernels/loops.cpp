// Compiled once for each instruction set, without fused multiply-add. It calls no function of the
// standard library: the linker keeps one copy of each, and might keep the one with AVX-512 in it.
// NOLINTBEGIN(modernize-avoid-c-arrays)
#include "comm/kernels/kernels.hpp"
#include "comm/kernels/low_rank.hpp"
#include "comm/kernels/vectors.hpp"

namespace ddpd::DDPD_ISA {
namespace {

template <typename Use>
void with_format(DType type, const Use& use) {
  switch (type) {
    case DType::kFloat32:
      return use(Float{});
    case DType::kFloat64:
      return use(Native<double>{});
    case DType::kFloat16:
      return use(Half{});
    case DType::kBFloat16:
      return use(BFloat{});
  }
}

// Tells whether all values that it was shown are finite. Any other value times 0 is a NaN, and a
// NaN stays one when more bits are set. Beside a pass over memory, that takes no time.
template <typename Math>
class FiniteProbe {
 public:
  [[gnu::always_inline]] void add(Vector<Math> values) {
    bits_ |= reinterpret_cast<Bits>(values * Math{0});
  }

  bool has_only_finite() const {
    const auto values = reinterpret_cast<Vector<Math>>(bits_);
    bool are_zero = true;
    for (size_t lane = 0; lane < kLanes; ++lane) are_zero = are_zero && values[lane] == 0;
    return are_zero;
  }

 private:
  using Bits = Vector<std::conditional_t<sizeof(Math) == 8, uint64_t, uint32_t>>;
  Bits bits_{};
};

template <typename To, typename From>
bool convert_as(void* out, const void* in, size_t count, double scale) {
  const auto factor = static_cast<typename From::Math>(scale);
  FiniteProbe<typename From::Math> probe;
  for_vectors(0, count, [=, &probe](size_t at, auto lanes) {
    const auto values = load<From>(in, at, lanes);
    probe.add(values);
    store<To>(out, at, lanes, __builtin_convertvector(values * factor, Vector<typename To::Math>));
  });
  return probe.has_only_finite();
}

bool convert(DType to, void* out, DType from, const void* in, size_t count, double scale) {
  bool is_finite = true;
  with_format(to, [&]<typename To>(To) {
    with_format(from, [&]<typename From>(From) {
      is_finite = convert_as<To, From>(out, in, count, scale);
    });
  });
  return is_finite;
}

// `Width` vectors at a time, which spreads the cost of going through the terms.
template <typename Format, size_t Width, typename AnyTerm>
[[gnu::always_inline]] inline void sum_at(void* out, void* copy, const AnyTerm* terms,
                                          size_t term_count, size_t at, size_t lanes,
                                          FiniteProbe<typename Format::Math>* overwritten) {
  using Math = typename Format::Math;
  Vector<Math> sums[Width];
#pragma GCC unroll 4
  for (size_t i = 0; i < Width; ++i) {
    sums[i] =
        load<Format>(terms[0].data, at + (i * kLanes), lanes) * static_cast<Math>(terms[0].scale);
  }
  for (const AnyTerm* term = terms + 1; term < terms + term_count; ++term) {
#pragma GCC unroll 4
    for (size_t i = 0; i < Width; ++i) {
      sums[i] +=
          load<Format>(term->data, at + (i * kLanes), lanes) * static_cast<Math>(term->scale);
    }
  }
#pragma GCC unroll 4
  for (size_t i = 0; i < Width; ++i) {
    if (overwritten != nullptr) overwritten->add(load<Format>(out, at + (i * kLanes), lanes));
    store<Format>(out, at + (i * kLanes), lanes, sums[i]);
    if (copy != nullptr) store<Format>(copy, at + (i * kLanes), lanes, sums[i]);
  }
}

template <typename Format, typename AnyTerm>
[[gnu::always_inline]] inline void sum_as(void* out, void* copy, const AnyTerm* terms,
                                          size_t term_count, size_t count,
                                          FiniteProbe<typename Format::Math>* overwritten) {
  size_t wide = 0;
  for (; wide + (4 * kLanes) <= count; wide += 4 * kLanes)
    sum_at<Format, 4>(out, copy, terms, term_count, wide, kLanes, overwritten);
  for_vectors(wide, count, [=](size_t at, auto lanes) {
    sum_at<Format, 1>(out, copy, terms, term_count, at, lanes, overwritten);
  });
}

bool sum(DType type, void* out, void* copy, const Term* terms, size_t term_count, size_t count) {
  bool is_in_place = false;
  for (size_t i = 0; i < term_count; ++i) is_in_place = is_in_place || terms[i].data == out;
  bool was_finite = true;
  with_format(type, [&]<typename Format>(Format) {
    if (!is_in_place) return sum_as<Format>(out, copy, terms, term_count, count, nullptr);
    FiniteProbe<typename Format::Math> probe;
    sum_as<Format>(out, copy, terms, term_count, count, &probe);
    was_finite = probe.has_only_finite();
  });
  return was_finite;
}

void sum_rows(DType type, int64_t* numbers, void* rows, const RowTerm* terms, size_t term_count,
              size_t width) {
  constexpr size_t kLookAhead = 8;  // rows are read in an order that the processor cannot foresee
  constexpr size_t kCacheLine = 64;
  constexpr size_t kMaxPrefetched = 8 * kCacheLine;
  with_format(type, [&]<typename Format>(Format) {
    const size_t row_bytes = width * sizeof(typename Format::Stored);
    auto* out = static_cast<char*>(rows);
    for (size_t first = 0, end = 0; first < term_count; first = end, out += row_bytes) {
      for (; end < term_count && terms[end].number == terms[first].number; ++end) {
        if (end + kLookAhead >= term_count) continue;
        const auto* later = static_cast<const char*>(terms[end + kLookAhead].data);
        for (size_t at = 0; at < row_bytes && at < kMaxPrefetched; at += kCacheLine)
          __builtin_prefetch(later + at);
      }
      *numbers++ = static_cast<int64_t>(terms[first].number);
      sum_as<Format>(out, nullptr, terms + first, end - first, width, nullptr);
    }
  });
}

float dot(const float* a, const float* b, size_t count) {
  Floats sums[4]{};
  size_t wide = 0;
  for (; wide + (4 * kLanes) <= count; wide += 4 * kLanes) {
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; ++i) {
      sums[i] +=
          load<Float>(a, wide + (i * kLanes), kLanes) * load<Float>(b, wide + (i * kLanes), kLanes);
    }
  }
  Floats all = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  for_vectors(wide, count, [&](size_t at, auto lanes) {
    all += load<Float>(a, at, lanes) * load<Float>(b, at, lanes);
  });
  return total(all);
}

[[gnu::always_inline]] inline Floats decode(const Int8Block& block, size_t at) {
  return from_bytes(read<int8_t>(block.values, at, kLanes)) * block.step;
}

// Quantises the values in `residual` into the block, and replaces them by the quantisation error.
void encode(Int8Block& block, float* residual, size_t count, uint32_t largest_bits,
            CompressionError& error) {
  constexpr uint32_t kInfinity = 0x7F800000;
  constexpr float kSmallestStep = 0x1p-126F;  // so that its reciprocal is finite
  constexpr float kRounder = 0x1.8p23F;       // adding it leaves no bits for a fraction
  if (count < Int8Block::kSize || largest_bits >= kInfinity)
    __builtin_memset(&block, 0, sizeof block);
  if (largest_bits >= kInfinity) {
    block.step = __builtin_nanf("");
    __builtin_memset(residual, 0, count * sizeof(float));
    return;
  }
  const float fitted = __builtin_bit_cast(float, largest_bits) / 127;
  const float step = block.step = fitted > kSmallestStep ? fitted : kSmallestStep;
  const float per_step = 1 / step;
  Floats whole{};
  Floats lost{};
  for_vectors(0, count, [&](size_t at, auto lanes) {
    const Floats value = load<Float>(residual, at, lanes);
    const Floats exact = value * per_step;
    const Floats steps = (exact + kRounder) - kRounder;
    write<int8_t>(block.values, at, kLanes,
                  to_bytes(__builtin_convertvector(steps, Vector<int32_t>)));
    store<Float>(residual, at, lanes, value - (steps * step));
    whole += exact * exact;
    lost += (exact - steps) * (exact - steps);
  });
  error.total_squares += static_cast<double>(step) * step * total(whole);
  error.error_squares += static_cast<double>(step) * step * total(lost);
}

CompressionError quantize(Int8Block* out, const float* gradient, float scale, float* residual,
                          const Int8Block* const* others, size_t other_count, size_t count) {
  CompressionError error;
  for (size_t block = 0, first = 0; first < count; ++block, first += Int8Block::kSize) {
    const size_t size = count - first < Int8Block::kSize ? count - first : Int8Block::kSize;
    Words magnitudes{};  // compared as integers, under which a NaN is the largest
    for_vectors(0, size, [&](size_t at, auto lanes) {
      Floats value = (load<Float>(gradient, first + at, lanes) * scale) +
                     load<Float>(residual, first + at, lanes);
      for (size_t i = 0; i < other_count; ++i) value += decode(others[i][block], at);
      store<Float>(residual, first + at, lanes, value);
      const Words magnitude = reinterpret_cast<Words>(value) & 0x7FFFFFFF;
      magnitudes = magnitude > magnitudes ? magnitude : magnitudes;
    });
    encode(out[block], residual + first, size, largest(magnitudes), error);
  }
  return error;
}

bool dequantize(float* out, const Int8Block* in, size_t count) {
  bool finite = true;
  for (size_t first = 0; first < count; ++in, first += Int8Block::kSize) {
    const size_t size = count - first < Int8Block::kSize ? count - first : Int8Block::kSize;
    finite = finite && __builtin_isnan(in->step) == 0;
    for_vectors(0, size, [&](size_t at, auto lanes) {
      store<Float>(out, first + at, lanes, decode(*in, at));
    });
  }
  return finite;
}

// A value is not finite if all bits of its exponent are set. Adding 1 to the exponent alone then
// carries into the sign's place. A word holds two values of 16 bits, or half of a double.
bool all_finite(DType type, const void* values, size_t count) {
  constexpr uint64_t kExponents[] = {0x7F800000'7F800000, 0x7FF00000'00000000, 0x7C007C00'7C007C00,
                                     0x7F807F80'7F807F80};  // in the order of DType
  constexpr size_t kWidths[] = {4, 8, 2, 2};
  using Bits [[gnu::vector_size(sizeof(Words))]] = uint64_t;
  const uint64_t exponents = kExponents[static_cast<size_t>(type)];
  const uint64_t ones = exponents & ~(exponents << 1U);
  const size_t size = count * kWidths[static_cast<size_t>(type)];

  Bits sums{};
  const auto add = [&](size_t at, size_t bytes) {
    Bits bits{};
    __builtin_memcpy(&bits, static_cast<const char*>(values) + at, bytes);
    sums |= (bits & exponents) + ones;
  };
  size_t at = 0;
#pragma GCC unroll 4
  for (; at + sizeof(Bits) <= size; at += sizeof(Bits)) add(at, sizeof(Bits));
  if (at < size) add(at, size - at);

  uint64_t carries = 0;
  for (size_t lane = 0; lane < sizeof(Bits) / sizeof(uint64_t); ++lane) carries |= sums[lane];
  return (carries & ~exponents) == 0;
}

}  // namespace
}  // namespace ddpd::DDPD_ISA

namespace ddpd {

extern const Kernels DDPD_TABLE;
const Kernels DDPD_TABLE{DDPD_ISA_NAME,          DDPD_ISA::convert,   DDPD_ISA::sum,
                         DDPD_ISA::sum_rows,     DDPD_ISA::dot,       DDPD_ISA::project,
                         DDPD_ISA::project_back, DDPD_ISA::expand,    DDPD_ISA::quantize,
                         DDPD_ISA::dequantize,   DDPD_ISA::all_finite};

}  // namespace ddpd
// NOLINTEND(modernize-avoid-c-arrays)
