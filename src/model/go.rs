//! Booleans, integers and durations as Go writes them.

use std::time::Duration;

const UNITS: [(&str, u128); 8] = [
    ("ns", 1),
    ("us", 1_000),
    ("\u{b5}s", 1_000),
    ("\u{3bc}s", 1_000),
    ("ms", 1_000_000),
    ("s", 1_000_000_000),
    ("m", 60_000_000_000),
    ("h", 3_600_000_000_000),
];

pub(crate) fn boolean(text: &str) -> Result<bool, &'static str> {
    match text {
        "1" | "t" | "T" | "true" | "TRUE" | "True" => Ok(true),
        "0" | "f" | "F" | "false" | "FALSE" | "False" => Ok(false),
        _ => Err("expected true or false"),
    }
}

/// A count that is not negative, in any of Go's bases.
pub(crate) fn count(text: &str) -> Result<u32, &'static str> {
    let digits = text.strip_prefix('+').unwrap_or(text).to_ascii_lowercase();
    let prefixed = [("0x", 16), ("0b", 2), ("0o", 8), ("0", 8)]
        .into_iter()
        .find_map(|(prefix, radix)| {
            digits
                .strip_prefix(prefix)
                .filter(|rest| !rest.is_empty())
                .map(|rest| (rest.strip_prefix('_').unwrap_or(rest), radix))
        });
    let (digits, radix) = prefixed.unwrap_or((&digits, 10));
    let well_formed = digits
        .split('_')
        .all(|group| !group.is_empty() && !group.starts_with('+'));
    let value = u32::from_str_radix(&digits.replace('_', ""), radix)
        .ok()
        .filter(|_| well_formed);
    value.ok_or("expected a whole number from 0 to 4294967295")
}

/// Such as `300ms` or `1h30m`. No flag has a use for a negative one.
pub(crate) fn duration(text: &str) -> Result<Duration, &'static str> {
    const MALFORMED: &str = "expected a duration with a unit, such as 500ms, 10s or 1h30m";
    let mut rest = text.strip_prefix(['+', '-']).unwrap_or(text);
    let mut nanos = 0_u128;
    match rest {
        "0" => return Ok(Duration::ZERO),
        "" => return Err(MALFORMED),
        _ => {}
    }
    while !rest.is_empty() {
        let in_number = |c: char| c.is_ascii_digit() || c == '.';
        let (number, tail) = rest.split_at(rest.find(|c| !in_number(c)).ok_or(MALFORMED)?);
        let (unit, tail) = tail.split_at(tail.find(in_number).unwrap_or(tail.len()));
        let (_, scale) = UNITS
            .into_iter()
            .find(|(name, _)| *name == unit)
            .ok_or(MALFORMED)?;
        nanos = nanos.saturating_add(scaled(number, scale).ok_or(MALFORMED)?);
        rest = tail;
    }
    if text.starts_with('-') && nanos > 0 {
        return Err("must not be negative");
    }
    i64::try_from(nanos)
        .map(|nanos| Duration::from_nanos(nanos.unsigned_abs()))
        .map_err(|_| "must be under 292 years")
}

fn scaled(number: &str, scale: u128) -> Option<u128> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if fraction.contains('.') || (whole.is_empty() && fraction.is_empty()) {
        return None;
    }
    let digit = |byte: u8| u128::from(byte - b'0');
    let whole = whole.bytes().fold(0_u128, |sum, byte| {
        sum.saturating_mul(10).saturating_add(digit(byte))
    });
    let fraction = fraction
        .bytes()
        .rev()
        .fold(0, |sum, byte| (sum + digit(byte) * scale) / 10);
    Some(whole.saturating_mul(scale).saturating_add(fraction))
}
