use std::fmt;
use std::iter::Sum;
use std::ops::{Add, Mul, Sub};

use serde_json::Value;

const NANOS: i128 = 1_000_000_000;
const NANOS_PER_MILLI: i128 = 1_000_000;
/// Kubernetes caps what it reads at this.
const MAX_NANOS: i128 = i64::MAX as i128 * NANOS;

const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
const BINARY_SUFFIXES: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

/// An exact amount of a resource, such as `100m` or `1.5Gi`.
#[derive(Debug, Clone, Copy, Default)]
pub struct Quantity {
    nanos: i128,
    /// Only affects how it is shown.
    is_binary: bool,
}

impl Quantity {
    pub const ZERO: Self = Self::whole(0);

    pub const fn whole(number: i64) -> Self {
        Self { nanos: number as i128 * NANOS, is_binary: false }
    }

    /// A string, or a number as YAML gives one.
    pub fn of(value: &Value) -> Option<Self> {
        match value {
            Value::String(text) => Self::parse(text.trim()),
            Value::Number(number) => Self::parse(&number.to_string()),
            _ => None,
        }
    }

    /// As in Kubernetes, what is finer than a billionth is rounded away from zero.
    pub fn parse(text: &str) -> Option<Self> {
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let number_ends = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len());
        let (number, suffix) = unsigned.split_at(number_ends);
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if fraction.contains('.') || whole.len() + fraction.len() == 0 {
            return None;
        }
        let position = |suffixes: &[&str]| suffixes.iter().position(|known| *known == suffix);
        let (factor, exponent) = match (position(&DECIMAL_SUFFIXES), position(&BINARY_SUFFIXES)) {
            (Some(step), _) => (1, 3 * step as i64),
            (_, Some(step)) => (1_i128 << (10 * step), 9),
            _ => (1, i64::from(suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?) + 9),
        };
        let (mut scaled, mut exponent, mut has_remainder) = (0_i128, exponent - fraction.len() as i64, false);
        for digit in whole.bytes().chain(fraction.bytes()).map(|digit| i128::from(digit - b'0')) {
            if scaled < i128::MAX / 100 {
                scaled = scaled * 10 + digit * factor;
            } else {
                exponent += 1;
                has_remainder |= digit > 0;
            }
        }
        let power = 10_i128.saturating_pow(u32::try_from(exponent.abs()).unwrap_or(u32::MAX));
        let nanos = match exponent {
            0.. => scaled.saturating_mul(power),
            _ => scaled / power + i128::from(has_remainder || scaled % power > 0),
        };
        let sign = if text.starts_with('-') { -1 } else { 1 };
        Some(Self { nanos: sign * nanos.min(MAX_NANOS), is_binary: factor > 1 })
    }

    /// In thousandths, rounded up.
    pub fn millis(self) -> i128 {
        self.nanos.saturating_add(NANOS_PER_MILLI - 1).div_euclid(NANOS_PER_MILLI)
    }

    /// As the server stores a pod's or a quota's amounts.
    #[must_use]
    pub fn rounded_to_millis(self) -> Self {
        Self { nanos: self.millis().saturating_mul(NANOS_PER_MILLI), ..self }
    }

    pub fn as_integer(self) -> Option<i64> {
        (self.nanos % NANOS == 0).then(|| i64::try_from(self.nanos / NANOS).ok())?
    }

    pub fn as_float(self) -> f64 {
        self.nanos as f64 / NANOS as f64
    }

    /// How many whole times `part` fits into this.
    pub fn holds(self, part: Self) -> i64 {
        let times = self.nanos.checked_div(part.nanos).unwrap_or(i128::MAX);
        i64::try_from(times.max(0)).unwrap_or(i64::MAX)
    }
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.nanos == other.nanos
    }
}

impl Eq for Quantity {}

impl PartialOrd for Quantity {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Quantity {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.nanos.cmp(&other.nanos)
    }
}

impl Add for Quantity {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let is_binary = if self.nanos == 0 { other.is_binary } else { self.is_binary };
        Self { nanos: self.nanos.saturating_add(other.nanos), is_binary }
    }
}

impl Sub for Quantity {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.add(Self { nanos: other.nanos.saturating_neg(), ..other })
    }
}

impl Mul<i64> for Quantity {
    type Output = Self;

    fn mul(self, times: i64) -> Self {
        Self { nanos: self.nanos.saturating_mul(times.into()), ..self }
    }
}

impl Sum for Quantity {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::ZERO, Add::add)
    }
}

/// With the largest suffix that needs no fraction.
impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut number, base, suffixes) = match self.nanos {
            0 => return f.write_str("0"),
            nanos if self.is_binary && nanos % NANOS == 0 => (nanos / NANOS, 1024, &BINARY_SUFFIXES[..]),
            nanos => (nanos, 1000, &DECIMAL_SUFFIXES[..]),
        };
        let mut step = 0;
        while number % base == 0 && step + 1 < suffixes.len() {
            (number, step) = (number / base, step + 1);
        }
        write!(f, "{number}{}", suffixes[step])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn quantity(text: &str) -> Quantity {
        Quantity::parse(text).unwrap()
    }

    #[test]
    fn reads_every_notation_exactly() {
        for (text, canonical) in [
            ("0.1", "100m"),
            ("1.5Gi", "1536Mi"),
            ("+.5Ki", "512"),
            ("1000", "1k"),
            ("12e6", "12M"),
            ("1E", "1E"),
            ("1E-3", "1m"),
            ("-5.", "-5"),
            ("0.0000000001", "1n"),
            ("1e-2000000000", "1n"),
            ("9007199254740993", "9007199254740993"),
            ("1.00000000000000000000000000000000000000000000001", "1000000001n"),
            ("99999999999999999999999999999999999999999999Ei", "9223372036854775807"),
        ] {
            assert_eq!(quantity(text).to_string(), canonical, "{text}");
        }
        assert_eq!(["", ".", "1.2.3", "1K", "1mi", "Gi", "1e", "1 Gi", "--1"].map(Quantity::parse), [None; 9]);
    }

    #[test]
    fn sums_without_rounding() {
        assert_eq!(quantity("0.1") * 3, quantity("300m"));
        assert_eq!((quantity("1Gi") - quantity("256Mi") * 3).to_string(), "256Mi");
        assert_eq!(quantity("1Gi").holds(quantity("300Mi")), 3);
        assert_eq!(quantity("1001u").rounded_to_millis(), quantity("2m"));
    }

    #[test]
    fn what_is_shown_reads_back_the_same() {
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..5000 {
            let suffix = random.choice([&DECIMAL_SUFFIXES[..], &BINARY_SUFFIXES].concat()).unwrap();
            let given = quantity(&format!("{}.{}{suffix}", random.i32(..), random.u16(..)));
            assert_eq!(quantity(&given.to_string()), given);
        }
    }
}
