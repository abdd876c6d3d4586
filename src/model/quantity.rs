//! Kubernetes quantities, exact to the nano as the API server keeps them.

use std::{
    cmp::Ordering,
    fmt,
    hash::{Hash, Hasher},
    str::FromStr,
};

pub(crate) const NANO: i128 = 1_000_000_000;
pub(crate) const BINARY: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
/// From 10^-9 upwards, in steps of a thousand.
const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];

/// An amount of storage. Equality and order ignore the notation.
///
/// Amounts past 10^29, ten orders beyond what CSI can carry, saturate.
#[derive(Clone, Copy, Debug, Default)]
pub struct Quantity {
    pub(crate) nanos: i128,
    pub(crate) notation: Notation,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Notation {
    Binary,
    #[default]
    Decimal,
    Exponent,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0:?} is not a quantity such as 150Gi")]
pub struct QuantityError(String);

impl Quantity {
    pub fn from_bytes(bytes: i64) -> Self {
        Self {
            nanos: i128::from(bytes) * NANO,
            notation: Notation::Binary,
        }
    }

    pub fn times(self, factor: i32) -> Self {
        Self {
            nanos: self.nanos.saturating_mul(factor.into()),
            ..self
        }
    }

    /// Whole bytes, rounded up, unless they exceed what CSI can carry.
    pub fn bytes(self) -> Option<i64> {
        let round_up = i128::from(self.nanos.rem_euclid(NANO) != 0);
        i64::try_from(self.nanos.div_euclid(NANO) + round_up).ok()
    }
}

impl FromStr for Quantity {
    type Err = QuantityError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        parse(text).ok_or_else(|| QuantityError(super::text::tidy(text)))
    }
}

fn parse(text: &str) -> Option<Quantity> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (whole, rest) = split_digits(unsigned);
    let (fraction, suffix) = rest.strip_prefix('.').map_or(("", rest), split_digits);
    if whole.is_empty() && fraction.is_empty() {
        return None;
    }
    let (notation, kibis, exponent) = parse_suffix(suffix)?;
    let mut digits: Vec<u8> = whole
        .bytes()
        .chain(fraction.bytes())
        .rev()
        .map(|digit| digit - b'0')
        .collect();
    for _ in 0..kibis {
        multiply_by_1024(&mut digits);
    }
    let mut nanos = scale_rounding_up(&digits, exponent + 9 - i64::try_from(fraction.len()).ok()?);
    if notation == Notation::Binary {
        // The API server caps this notation alone.
        nanos = nanos.min(i128::from(i64::MAX) * NANO);
    }
    Some(Quantity {
        nanos: if text.starts_with('-') { -nanos } else { nanos },
        notation,
    })
}

fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

/// The notation, its power of 1024, and its power of ten.
fn parse_suffix(suffix: &str) -> Option<(Notation, usize, i64)> {
    if let Some((_, exponent)) = DECIMAL
        .iter()
        .zip((-9..).step_by(3))
        .find(|(known, _)| **known == suffix)
    {
        return Some((Notation::Decimal, 0, exponent));
    }
    if let Some(kibis) = BINARY.iter().position(|known| *known == suffix) {
        return Some((Notation::Binary, kibis, 0));
    }
    let exponent: i32 = suffix.strip_prefix(['e', 'E'])?.parse().ok()?;
    Some((Notation::Exponent, 0, exponent.into()))
}

/// `digits` are decimal, least significant first.
fn multiply_by_1024(digits: &mut Vec<u8>) {
    let mut carry = 0;
    for digit in digits.iter_mut() {
        carry += u32::from(*digit) * 1024;
        *digit = (carry % 10) as u8;
        carry /= 10;
    }
    while carry > 0 {
        digits.push((carry % 10) as u8);
        carry /= 10;
    }
}

/// `digits` times ten to the `exponent`.
fn scale_rounding_up(digits: &[u8], exponent: i64) -> i128 {
    let cut = usize::try_from(-exponent).unwrap_or(0).min(digits.len());
    let (dropped, kept) = digits.split_at(cut);
    let value = kept.iter().rev().fold(0_i128, |sum, digit| {
        sum.saturating_mul(10).saturating_add((*digit).into())
    });
    let zeros = exponent.clamp(0, 40) as u32;
    value
        .saturating_mul(10_i128.saturating_pow(zeros))
        .saturating_add(dropped.iter().any(|digit| *digit != 0).into())
}

/// Divides by `base` while that is exact, at most `limit` times.
fn factor_out(mut value: i128, base: i128, limit: usize) -> (i128, usize) {
    let mut times = 0;
    while times < limit && value % base == 0 {
        value /= base;
        times += 1;
    }
    (value, times)
}

/// Kubernetes' canonical form: a whole number and the largest suffix of the notation.
impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.notation {
            _ if self.nanos == 0 => f.write_str("0"),
            Notation::Binary if self.nanos % NANO == 0 && self.nanos.abs() >= 1024 * NANO => {
                let (value, power) = factor_out(self.nanos / NANO, 1024, BINARY.len() - 1);
                write!(f, "{value}{}", BINARY[power])
            }
            Notation::Binary | Notation::Decimal => {
                let (value, power) = factor_out(self.nanos, 1000, DECIMAL.len() - 1);
                write!(f, "{value}{}", DECIMAL[power])
            }
            Notation::Exponent => match factor_out(self.nanos, 1000, usize::MAX) {
                (value, 3) => write!(f, "{value}"),
                (value, power) => write!(f, "{value}e{}", power as i64 * 3 - 9),
            },
        }
    }
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.nanos == other.nanos
    }
}

impl Eq for Quantity {}

impl PartialOrd for Quantity {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Quantity {
    fn cmp(&self, other: &Self) -> Ordering {
        self.nanos.cmp(&other.nanos)
    }
}

impl Hash for Quantity {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.nanos.hash(state);
    }
}

#[cfg(test)]
mod tests;
