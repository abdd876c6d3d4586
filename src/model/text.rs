//! Text for people. That from outside is made safe to show.

/// The longest outside message that is kept, in bytes.
const MAX_MESSAGE: usize = 1024;

const CUT: &str = " ... (truncated) ... ";

/// One line of bounded length that cannot steer a terminal. A long one loses its middle, since
/// what failed is usually at the start, and the remedy at the end.
pub(crate) fn tidy(text: &str) -> String {
    within(text, MAX_MESSAGE)
}

pub(crate) fn within(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return printable(text);
    }
    let half = (limit - CUT.len()) / 2;
    let start = text.floor_char_boundary(half);
    let end = text.ceil_char_boundary(text.len() - half);
    printable(&[&text[..start], CUT, &text[end..]].concat())
}

/// Replaces control characters, and those that reorder text, with spaces.
pub(crate) fn printable(text: &str) -> String {
    let steers =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.replace(steers, " ")
}

/// Hides each of `secrets` in `text`. A short one is hidden only as a whole word, so `ro` leaves
/// `error` alone.
pub(crate) fn redact<'a>(text: &str, secrets: impl IntoIterator<Item = &'a str>) -> String {
    let in_word = |c: Option<char>| c.is_some_and(char::is_alphanumeric);
    let mut hidden = vec![false; text.len()];
    for secret in secrets
        .into_iter()
        .map(str::trim)
        .filter(|secret| !secret.is_empty())
    {
        for (start, _) in text.match_indices(secret) {
            let end = start + secret.len();
            if secret.len() >= 6
                || !(in_word(text[..start].chars().next_back())
                    || in_word(text[end..].chars().next()))
            {
                hidden[start..end].fill(true);
            }
        }
    }
    let mut shown = String::new();
    for (at, c) in text.char_indices() {
        if !hidden[at] {
            shown.push(c);
        } else if at == 0 || !hidden[at - 1] {
            shown.push_str("[redacted]");
        }
    }
    shown
}

/// As kubectl shows an age.
pub(crate) fn age(seconds: i64) -> String {
    match seconds.max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7_200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3_600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

/// An error with each of its causes, once.
pub(crate) fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    let mut line = error.to_string();
    for cause in
        std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string)
    {
        if !line.contains(&cause) {
            line = format!("{line}: {cause}");
        }
    }
    tidy(&line)
}
