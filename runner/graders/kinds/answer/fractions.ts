// Exact arithmetic. Fractions are never reduced, so whoever chains operations must bound their size.

export interface Fraction {
  readonly top: bigint;
  /** Positive. */
  readonly bottom: bigint;
}

export const whole = (top: bigint): Fraction => ({ top, bottom: 1n });
export const negated = ({ top, bottom }: Fraction): Fraction => ({ top: -top, bottom });
export const product = (a: Fraction, b: Fraction): Fraction => ({ top: a.top * b.top, bottom: a.bottom * b.bottom });
export const sum = (a: Fraction, b: Fraction): Fraction => ({
  top: a.top * b.bottom + b.top * a.bottom,
  bottom: a.bottom * b.bottom,
});

export function quotient(a: Fraction, b: Fraction): Fraction | null {
  if (b.top === 0n) return null;
  const sign = b.top < 0n ? -1n : 1n;
  return { top: sign * a.top * b.bottom, bottom: sign * a.bottom * b.top };
}

export const powerOfTen = (exponent: bigint): Fraction =>
  exponent < 0n ? { top: 1n, bottom: 10n ** -exponent } : whole(10n ** exponent);

export const integerOf = ({ top, bottom }: Fraction): bigint | null => (top % bottom === 0n ? top / bottom : null);

/** Reads `12`, `.5` and `1.5e-3`, and `0.1(6)`, whose bracketed digits repeat. */
export function decimal(text: string): Fraction | null {
  const parts = /^(\d*)(?:\.(\d*)(?:\((\d+)\))?)?(?:e([-+]?\d{1,3}))?$/i.exec(text);
  if (!parts) return null;
  const [, units = "", decimals = "", period, exponent = "0"] = parts;
  const repeated = period ? { top: BigInt(period), bottom: BigInt("9".repeat(period.length)) } : whole(0n);
  const digits = sum(whole(BigInt(units + decimals)), repeated);
  return product(digits, powerOfTen(BigInt(Number(exponent) - decimals.length)));
}

export function isWithin(a: Fraction, b: Fraction, tolerance = 0): boolean {
  const allowed = decimal(String(tolerance)) ?? whole(0n);
  const { top, bottom } = sum(a, negated(b));
  return (top < 0n ? -top : top) * allowed.bottom <= allowed.top * bottom;
}
