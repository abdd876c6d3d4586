//! Tells a subcommand from the sidecar's flags. Go ignores a stray word, so a mistyped subcommand
//! would otherwise start a second resizer, with no Lease.

/// All but `doctor` and `autoscaler`, which take flags as the sidecar does.
pub(crate) const COMMANDS: [&str; 8] = [
    "status",
    "usage",
    "wait",
    "resize",
    "guard",
    "version",
    "completion",
    "help",
];

/// Refuses the words after the sidecar's flags, if they show that no resizer was meant to start.
pub(crate) fn check_ignored(ignored: &[String]) -> Result<(), String> {
    let is_dry_run = |word: &String| {
        word.starts_with('-') && word.trim_start_matches('-').starts_with("dry-run")
    };
    if let Some(first) = ignored.first().filter(|_| ignored.iter().any(is_dry_run)) {
        return Err(format!(
            "--dry-run would be ignored, since flags end at {first:?}; put it first"
        ));
    }
    let is_value =
        |at: usize| at > 0 && ignored[at - 1].starts_with('-') && !ignored[at - 1].contains('=');
    for (_, word) in ignored
        .iter()
        .enumerate()
        .filter(|(at, word)| !is_value(*at) && !word.starts_with('-'))
    {
        match nearest(word) {
            Some(name) if name == word => {
                return Err(format!("{word} must come before the flags of the sidecar"));
            }
            Some(_) => return Err(unknown(word)),
            None => {}
        }
    }
    Ok(())
}

pub(crate) fn unknown(word: &str) -> String {
    let hint = nearest(word).map(|name| format!("; did you mean {name}?"));
    format!("unknown subcommand {word:?}{}", hint.unwrap_or_default())
}

/// The subcommand that `word` is, or is a typo of.
fn nearest(word: &str) -> Option<&'static str> {
    let typos = |name| strsim::damerau_levenshtein(name, &word.to_lowercase());
    let mut names = COMMANDS.into_iter().chain(["doctor", "autoscaler"]);
    names.find(|name| typos(name) <= name.len() / 3)
}
