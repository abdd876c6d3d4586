//! Sizes as people type them. A disk cannot shrink, so a likely slip is refused and not guessed at.

use crate::{commands::resize::Growth, model::Quantity};

/// A bare number below this cannot be meant as bytes.
const FEWEST_BYTES: i64 = 1 << 20;

pub fn size(text: &str) -> Result<Quantity, String> {
    match text.trim().strip_prefix('+') {
        Some(amount) => Err(format!(
            "this is the new size; to add to a claim, use --by {amount}"
        )),
        None if text.trim().ends_with('%') => Err(format!(
            "this is the new size; to add to a claim, use --by {}",
            text.trim()
        )),
        None => amount(text.trim()),
    }
}

pub fn increase(text: &str) -> Result<Growth, String> {
    let text = text.trim().trim_start_matches('+');
    let Some(percent) = text.strip_suffix('%') else {
        return amount(text).map(Growth::By);
    };
    let percent = percent
        .trim()
        .parse()
        .ok()
        .filter(|it: &f64| it.is_finite() && *it > 0.0);
    percent
        .map(Growth::ByPercent)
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
        // The API server warns of a fraction of a byte, as in 1.1Gi.
        (Some(size), Some(bytes), _) if size != Quantity::from_bytes(bytes) => {
            Ok(Quantity::from_bytes(bytes))
        }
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
            ("1.1Gi", "1181116007"),
            ("21474836480", "21474836480"),
        ] {
            assert_eq!(size(typed).map(|it| it.to_string()), Ok(meant.into()));
        }
        assert_eq!(increase("+12.5 %"), Ok(Growth::ByPercent(12.5)));
    }

    #[test]
    fn a_slip_is_refused_with_its_likely_meaning() {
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
