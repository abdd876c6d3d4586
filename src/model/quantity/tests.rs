//! Quantities are exact. `e2e/quantities.rs` checks them against the API server.

use crate::model::{Quantity, fixtures::seeded};
use proptest::prelude::*;

fn parse(text: &str) -> Quantity {
    text.parse().unwrap()
}

#[test]
fn known_values() {
    let cases = [
        ("150Gi", Some(150 << 30), "150Gi"),
        ("1.5Gi", Some(3 << 29), "1536Mi"),
        ("0.1Ki", Some(103), "102400m"),
        ("1000M", Some(1_000_000_000), "1G"),
        ("12e6", Some(12_000_000), "12e6"),
        ("1E", Some(1_000_000_000_000_000_000), "1E"),
        ("1E3", Some(1000), "1e3"),
        ("0.0000000001", Some(1), "1n"),
        (
            "9007199254740993",
            Some(9_007_199_254_740_993),
            "9007199254740993",
        ),
        ("9223372036854775807", Some(i64::MAX), "9223372036854775807"),
        ("9223372036854775807001m", None, "9223372036854775807001m"),
        ("100Ei", Some(i64::MAX), "9223372036854775807"),
        ("-0", Some(0), "0"),
    ];
    for (text, bytes, canonical) in cases {
        assert_eq!(
            (parse(text).bytes(), parse(text).to_string().as_str()),
            (bytes, canonical),
            "{text}"
        );
    }
    assert_eq!(
        Quantity::from_bytes(10_000_000_000).to_string(),
        "9765625Ki"
    );
    assert_eq!(Quantity::from_bytes(1000).to_string(), "1k");
    assert_eq!(
        (
            parse("1e2147483647").bytes(),
            parse("1e-2147483648").bytes()
        ),
        (None, Some(1))
    );
}

#[test]
fn anything_else_is_refused() {
    for text in [
        "", "Gi", ".", "1gi", "1 Gi", "1GiB", "1K", "1e", "1e1.5", "--1", "1..2", "1,5Gi",
        "\u{661}",
    ] {
        assert!(text.parse::<Quantity>().is_err(), "{text:?}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_byte_count_survives_printing(value: i64, shift in 0..63) {
        let bytes = i64::max(value >> shift << shift, -i64::MAX);
        prop_assert_eq!(parse(&Quantity::from_bytes(bytes).to_string()).bytes(), Some(bytes));
    }

    #[test]
    fn order_follows_the_amount_across_notations(kibis in 0..1_i64 << 40, kilos in 0..1_i64 << 40) {
        prop_assert_eq!(parse(&format!("{kibis}Ki")).cmp(&parse(&format!("{kilos}k"))), (kibis * 1024).cmp(&(kilos * 1000)));
    }

    #[test]
    fn fractions_round_up(whole in 0..1_u128 << 20, millionths in 0..1_000_000_u128) {
        let expected = ((whole * 1_000_000 + millionths) << 30).div_ceil(1_000_000);
        prop_assert_eq!(parse(&format!("{whole}.{millionths:06}Gi")).bytes(), Some(expected as i64));
    }

    #[test]
    fn whatever_parses_prints_as_the_same_amount(text in "[-+]?[0-9]{0,45}\\.?[0-9]{0,45}([KMGTPE]i|[numkMGTPE]|e[-+]?[0-9]{1,11}|.)?") {
        if let Ok(quantity) = text.parse::<Quantity>() {
            prop_assert_eq!(parse(&quantity.to_string()), quantity);
        }
    }
}
