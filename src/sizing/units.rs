//! Sizes and ages, as they are shown to people.

pub(crate) use crate::model::text::age;
use crate::model::{
    Quantity,
    quantity::{BINARY, NANO},
};

use k8s_openapi::jiff::Timestamp;

/// Rounded, in the largest binary unit that fits, as `df -h` does.
pub(crate) fn bytes(bytes: u64) -> String {
    let power = bytes.max(1).ilog2() / 10;
    let number = bytes as f64 / 1024_f64.powi(power as i32);
    let unit = ["B", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"][power as usize];
    let decimals = usize::from(power > 0 && number < 9.95);
    format!("{number:.decimals$}{unit}")
}

/// A claim's size: exact where that is short, and otherwise rounded.
pub(crate) fn size(count: u64) -> String {
    let exact = Quantity::from_bytes(count.try_into().unwrap_or(i64::MAX)).to_string();
    if exact.len() <= 7 {
        exact
    } else {
        bytes(count)
    }
}

/// To the minute, from Unix seconds.
pub(crate) fn date(time: i64) -> String {
    let time = Timestamp::from_second(time).unwrap_or(Timestamp::MAX);
    time.strftime("%Y-%m-%d %H:%M UTC").to_string()
}

impl Quantity {
    /// The sum, in this amount's notation.
    pub(crate) fn plus(self, other: Self) -> Self {
        Self {
            nanos: self.nanos.saturating_add(other.nanos),
            ..self
        }
    }

    pub(crate) fn minus(self, other: Self) -> Self {
        self.plus(other.times(-1))
    }

    /// As a person would type it. That is the canonical form, unless that has a fraction of a byte,
    /// as 1.2Gi does.
    pub(crate) fn typed(self) -> String {
        let in_unit = |power: usize| {
            let unit = NANO << (10 * power);
            let thousandths = self.nanos.checked_mul(1000)?;
            let number = (thousandths / unit) as f64 / 1000.0;
            (self.nanos >= unit && thousandths % unit == 0)
                .then(|| format!("{number}{}", BINARY[power]))
        };
        let fractional = (1..BINARY.len()).rev().find_map(in_unit);
        fractional
            .filter(|_| self.nanos % NANO != 0)
            .unwrap_or_else(|| self.to_string())
    }
}
