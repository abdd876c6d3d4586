//! Sizes as people type them. A disk cannot shrink, so a likely typo is refused and not guessed at.

use crate::model::Quantity;
use std::{collections::BTreeMap, fmt};

/// A bare number below this cannot be meant as bytes.
const FEWEST_BYTES: i64 = 1 << 20;

/// The most that a claim may grow in one step without being told twice, as in `deploy/policy`.
pub(crate) const LARGEST_FACTOR: i32 = 10;

/// One value for every claim, or one for each template of a StatefulSet.
#[derive(Clone, Debug, PartialEq)]
pub enum Sizes {
    All(Quantity),
    ByTemplate(BTreeMap<String, Quantity>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Increase {
    Amount(Quantity),
    Percent(f64),
}

impl Sizes {
    pub fn of(&self, template: Option<&str>) -> Option<Quantity> {
        match self {
            Self::All(size) => Some(*size),
            Self::ByTemplate(sizes) => sizes.get(template?).copied(),
        }
    }

    pub(crate) fn templates(&self) -> impl Iterator<Item = &str> {
        let sizes = match self {
            Self::All(_) => None,
            Self::ByTemplate(sizes) => Some(sizes),
        };
        sizes.into_iter().flatten().map(|(name, _)| name.as_str())
    }
}

impl fmt::Display for Sizes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::All(size) => f.write_str(&size.typed()),
            Self::ByTemplate(sizes) => {
                let pairs = sizes
                    .iter()
                    .map(|(name, size)| format!("{name}={}", size.typed()));
                f.write_str(&pairs.collect::<Vec<_>>().join(","))
            }
        }
    }
}

/// `150Gi`, or `data=150Gi,wal=40Gi`.
pub fn sizes(text: &str) -> Result<Sizes, String> {
    if !text.contains('=') {
        return size(text).map(Sizes::All);
    }
    by_template(text, size).map(Sizes::ByTemplate)
}

/// `TEMPLATE=VALUE,...`
pub(crate) fn by_template<T: Clone + PartialEq>(
    text: &str,
    read: fn(&str) -> Result<T, String>,
) -> Result<BTreeMap<String, T>, String> {
    let mut sizes = BTreeMap::new();
    for pair in text
        .split(',')
        .map(str::trim)
        .filter(|pair| !pair.is_empty())
    {
        let expected = || format!("{pair:?}: expected TEMPLATE=SIZE, such as data=150Gi");
        let (name, value) = pair.split_once('=').ok_or_else(expected)?;
        let name = super::name(name.trim()).map_err(|_| expected())?;
        let size = read(value.trim()).map_err(|why| format!("{name}: {why}"))?;
        if sizes
            .insert(name.clone(), size.clone())
            .is_some_and(|earlier| earlier != size)
        {
            return Err(format!("{name} has two sizes"));
        }
    }
    Ok(sizes)
}

/// A size that is one typo of the hand from `typed`, and would be an ordinary step from `current`.
pub(crate) fn likely(typed: Quantity, current: Quantity) -> Option<Quantity> {
    let typed = typed.to_string();
    let (digits, unit) = typed.split_at(typed.find(|c: char| !c.is_ascii_digit())?);
    let mut typos = ["Gi", "Ti", "Mi"]
        .map(|unit| format!("{digits}{unit}"))
        .to_vec();
    typos.extend(
        digits
            .strip_suffix('0')
            .map(|digits| format!("{digits}{unit}")),
    );
    let mut sizes = typos.iter().filter_map(|text| text.parse().ok());
    sizes.find(|size| *size > current && *size <= current.times(LARGEST_FACTOR))
}

pub fn size(text: &str) -> Result<Quantity, String> {
    match text.trim().strip_prefix('+') {
        Some(amount) => Err(format!(
            "this is the new size; to add to a PVC, use --by {amount}"
        )),
        None if text.trim().ends_with('%') => Err(format!(
            "this is the new size; to add to a PVC, use --by {}",
            text.trim()
        )),
        None => amount(text.trim()),
    }
}

pub(crate) fn increase(text: &str) -> Result<Increase, String> {
    let text = text.trim().trim_start_matches('+');
    let Some(percent) = text.strip_suffix('%') else {
        return amount(text).map(Increase::Amount);
    };
    let percent = percent
        .trim()
        .parse()
        .ok()
        .filter(|it: &f64| it.is_finite() && *it > 0.0);
    percent
        .map(Increase::Percent)
        .ok_or("expected a percentage above zero, such as 20%".into())
}

fn amount(text: &str) -> Result<Quantity, String> {
    let (number, unit) = text.split_at(
        text.find(|c: char| !c.is_ascii_digit() && c != '.')
            .unwrap_or(text.len()),
    );
    let unit = unit.trim_start();
    let prefix = unit.to_ascii_uppercase();
    let prefix = Some(prefix.trim_end_matches('B').trim_end_matches('I'))
        .filter(|it| ["K", "M", "G", "T", "P"].contains(it));
    let size = format!("{number}{unit}").parse::<Quantity>().ok();
    match (size, size.and_then(Quantity::bytes), prefix) {
        (Some(size), ..) if size <= Quantity::default() => {
            Err("it must be above zero, since a disk cannot shrink".into())
        }
        (_, Some(..FEWEST_BYTES), _) if unit.is_empty() => Err(format!(
            "with no unit this means {number} bytes. Did you mean {number}Gi?"
        )),
        (Some(_), ..) if unit == "m" => Err(format!(
            "m means thousandths of a byte. Did you mean {number}Mi?"
        )),
        (Some(_), None, _) => Err("it is more than any volume can have".into()),
        // A fraction of a byte, as in 1.2Gi, is kept. A manifest with that size must still apply.
        (Some(size), ..) => Ok(size),
        (None, _, Some(prefix)) if number.parse::<f64>().is_ok() => Err(format!(
            "Kubernetes has no unit {unit}. Did you mean {number}{prefix}i?"
        )),
        (None, ..) => Err("expected a size such as 150Gi".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_is_exact_however_it_is_spaced() {
        for (typed, meant) in [
            ("20Gi", "20Gi"),
            (" 20 Gi\r\n", "20Gi"),
            ("1.5Ti", "1536Gi"),
            ("20G", "20G"),
            ("1.1Gi", "1181116006400m"),
            ("21474836480", "21474836480"),
        ] {
            assert_eq!(size(typed).map(|it| it.to_string()), Ok(meant.into()));
        }
        assert_eq!(increase("+12.5 %"), Ok(Increase::Percent(12.5)));
    }

    #[test]
    fn sizes_by_template_read_back_as_they_are_printed() {
        let parsed = sizes(" wal = 1.2Gi, data=150Gi,").unwrap();
        assert_eq!(parsed.to_string(), "data=150Gi,wal=1.2Gi");
        assert_eq!(sizes(&parsed.to_string()), Ok(parsed));
        for (typed, hint) in [
            ("data=150Gi,40Gi", "TEMPLATE=SIZE"),
            ("data=150", "data: with no unit"),
            ("data=1Gi,data=2Gi", "two sizes"),
            ("=1Gi", "TEMPLATE=SIZE"),
        ] {
            assert!(sizes(typed).is_err_and(|why| why.contains(hint)), "{typed}");
        }
    }

    #[test]
    fn a_typo_is_refused_with_its_likely_meaning() {
        for (typed, hint) in [
            ("20", "20Gi?"),
            ("20GB", "20Gi?"),
            ("20gi", "20Gi?"),
            ("20GiB", "20Gi?"),
            ("20g", "20Gi?"),
            ("2 tb", "2Ti?"),
            ("500m", "500Mi?"),
            ("+5Gi", "--by 5Gi"),
            ("20%", "--by 20%"),
            ("-5Gi", "above zero"),
            ("0", "above zero"),
            ("1,5Gi", "such as"),
            ("Gi", "such as"),
            ("", "such as"),
            ("1e30", "more than any"),
        ] {
            assert!(
                size(typed).is_err_and(|why| why.contains(hint)),
                "{typed}: {:?}",
                size(typed)
            );
        }
        assert!(
            ["-5%", "0%", "NaN%", "inf%", "%", "5"]
                .iter()
                .all(|typed| increase(typed).is_err())
        );
    }
}
