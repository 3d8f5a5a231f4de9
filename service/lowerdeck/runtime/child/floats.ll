; The 16-bit float conversions that LLVM calls when the processor lacks them. Not every libgcc has these.

; Round a double, to nearest with ties to even, to a 16-bit format with this many bits of fraction.
define internal i16 @narrow(double %value, i64 %fraction_bits) {
  %bits = bitcast double %value to i64
  %top = lshr i64 %bits, 48
  %sign = and i64 %top, u0x8000
  %magnitude = and i64 %bits, u0x7FFFFFFFFFFFFFFF
  %fraction = and i64 %bits, u0x000FFFFFFFFFFFFF
  %significand = or i64 %fraction, u0x0010000000000000
  %wide_exponent = lshr i64 %magnitude, 52

  %bias = lshr i64 u0x3FFF, %fraction_bits
  %all_ones = lshr i64 u0x7FFF, %fraction_bits
  %infinity = shl i64 %all_ones, %fraction_bits
  %dropped = sub i64 52, %fraction_bits

  ; One less than the biased exponent: the significand's leading bit adds the one. Below zero, the result is subnormal.
  %rebiased = add i64 %wide_exponent, %bias
  %exponent = sub i64 %rebiased, 1024
  %normal_exponent = call i64 @llvm.smax.i64(i64 %exponent, i64 0)
  %shortfall = sub i64 %normal_exponent, %exponent
  %full_shift = add i64 %dropped, %shortfall
  %shift = call i64 @llvm.umin.i64(i64 %full_shift, i64 62)

  %truncated = lshr i64 %significand, %shift
  %odd = and i64 %truncated, 1
  %unit = shl i64 1, %shift
  %mask = sub i64 %unit, 1
  %under_half = lshr i64 %mask, 1
  %increment = add i64 %under_half, %odd
  %bumped = add i64 %significand, %increment
  %rounded = lshr i64 %bumped, %shift
  %exponent_field = shl i64 %normal_exponent, %fraction_bits
  %unbounded = add i64 %exponent_field, %rounded
  %number = call i64 @llvm.umin.i64(i64 %unbounded, i64 %infinity)

  %quiet_fraction = or i64 %fraction, u0x0008000000000000
  %payload = lshr i64 %quiet_fraction, %dropped
  %nan = or i64 %infinity, %payload
  %is_nan = icmp ugt i64 %magnitude, u0x7FF0000000000000
  %unsigned = select i1 %is_nan, i64 %nan, i64 %number
  %signed = or i64 %unsigned, %sign
  %result = trunc i64 %signed to i16
  ret i16 %result
}

define half @lowerdeck.__truncdfhf2(double %value) {
  %bits = call i16 @narrow(double %value, i64 10)
  %result = bitcast i16 %bits to half
  ret half %result
}

define half @lowerdeck.__truncsfhf2(float %value) {
  %exact = fpext float %value to double
  %result = call half @lowerdeck.__truncdfhf2(double %exact)
  ret half %result
}

; These return bfloat bits as a half, which travels in the same register. LLVM would pass a bfloat through these
; very functions.
define half @lowerdeck.__truncdfbf2(double %value) {
  %bits = call i16 @narrow(double %value, i64 7)
  %result = bitcast i16 %bits to half
  ret half %result
}

; LLVM calls this after each bf16 operation. The exponent stays as it is, so it needs none of @narrow's cases.
define half @lowerdeck.__truncsfbf2(float %value) {
  %bits = bitcast float %value to i32
  %truncated = lshr i32 %bits, 16
  %odd = and i32 %truncated, 1
  %increment = add i32 %odd, u0x7FFF
  %bumped = add i32 %bits, %increment
  %quiet = or i32 %bits, u0x400000
  %is_nan = fcmp uno float %value, %value
  %chosen = select i1 %is_nan, i32 %quiet, i32 %bumped
  %top = lshr i32 %chosen, 16
  %narrow = trunc i32 %top to i16
  %result = bitcast i16 %narrow to half
  ret half %result
}

define float @lowerdeck.__extendhfsf2(half %value) {
  %narrow_bits = bitcast half %value to i16
  %bits = zext i16 %narrow_bits to i32
  %sign_bit = and i32 %bits, u0x8000
  %sign = shl i32 %sign_bit, 16
  %magnitude = and i32 %bits, u0x7FFF
  %aligned = shl i32 %magnitude, 13
  ; Multiplying by 2^112 moves the exponent to the wider bias, and normalises a subnormal.
  %small = bitcast i32 %aligned to float
  %scaled = fmul float %small, 0x46F0000000000000
  %finite = bitcast float %scaled to i32
  %special = or i32 %aligned, u0x7F800000
  %is_special = icmp uge i32 %magnitude, u0x7C00
  %unsigned = select i1 %is_special, i32 %special, i32 %finite
  %signed = or i32 %unsigned, %sign
  %result = bitcast i32 %signed to float
  ret float %result
}

define double @lowerdeck.__extendhfdf2(half %value) {
  %single = call float @lowerdeck.__extendhfsf2(half %value)
  %result = fpext float %single to double
  ret double %result
}
