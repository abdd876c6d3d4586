//! The commands that finish a run which has stopped. None has `--by`, which would grow a claim a
//! second time. It reads nothing.

use super::{Options, plan::Edit};
use crate::{model::ObjectKey, sizing::shell::quote};
use std::{collections::BTreeMap, path::Path, time::Duration};

/// Each begins with `csi-resizer`. `left` are the claims that have yet to be edited or waited for.
pub(crate) fn commands(
    options: &Options,
    namespace: &str,
    all: &[Edit],
    left: &[&Edit],
    has_sets_left: bool,
) -> Vec<String> {
    let targets = targets(options, namespace);
    let update = if options.update_template {
        " --update-template"
    } else {
        ""
    };
    let command = |targets: &str, change: &str| {
        format!("csi-resizer resize {targets}{change}{}", rest(options))
    };
    let class = match options.new_class() {
        Some(Some(class)) => format!(" --class {class}"),
        Some(None) => " --no-class".into(),
        None => String::new(),
    };
    let mut goals: Vec<_> = all.iter().filter_map(|edit| edit.goal).collect();
    goals.dedup();
    let size = match (options.sizes.first(), options.by, &goals[..]) {
        (Some(sizes), ..) => format!(" --size {sizes}"),
        (None, None, _) => String::new(),
        (None, Some(_), [only]) => format!(" --size {}", only.typed()),
        (None, Some(_), _) => {
            let mut by_size = BTreeMap::<_, Vec<_>>::new();
            for edit in left {
                let key = &edit.claim.key;
                by_size
                    .entry((key.namespace(), edit.new_request()))
                    .or_default()
                    .push(key.name());
            }
            let one_size =
                |((namespace, size), names): ((&str, crate::model::Quantity), Vec<&str>)| {
                    command(
                        &format!("pvc {} -n {namespace}", names.join(" ")),
                        &format!(" --size {}{class}", size.typed()),
                    )
                };
            let mut commands: Vec<_> = by_size.into_iter().map(one_size).collect();
            if has_sets_left {
                // With no size and no class, the template follows the largest claim.
                commands.push(command(&targets, update));
                commands.extend(
                    (!class.is_empty()).then(|| command(&targets, &format!("{class}{update}"))),
                );
            }
            return commands;
        }
    };
    vec![command(&targets, &format!("{size}{class}{update}"))]
}

fn targets(options: &Options, namespace: &str) -> String {
    let targets = &options.targets;
    let mut words: Vec<_> = targets.named.iter().map(ToString::to_string).collect();
    words.extend(
        targets
            .selector
            .iter()
            .map(|it| format!("-l {}", quote(it))),
    );
    words.push(if targets.all_namespaces {
        "-A".into()
    } else {
        format!("-n {namespace}")
    });
    words.extend(
        targets
            .templates
            .iter()
            .map(|it| format!("--template {it}")),
    );
    words.join(" ")
}

fn rest(options: &Options) -> String {
    let mut flags = String::new();
    for (is_given, flag) in [
        (options.wait, " --wait"),
        (options.force, " --force"),
        (options.skip_leader_check, " --skip-leader-check"),
        (options.skip_manager_check, " --skip-manager-check"),
        (options.yes, " --yes"),
    ] {
        flags += if is_given { flag } else { "" };
    }
    flags.extend(options.batch.map(|count| format!(" --batch {count}")));
    // A shorter one may be why the run stopped.
    if options.timeout > Duration::from_secs(600) {
        flags += &format!(" --timeout {}s", options.timeout.as_secs());
    }
    flags + &manifest_dir_flag(options.manifest_dir.as_deref())
}

/// Makes a set's templates follow its claims, or finishes a replacement that was interrupted.
pub(crate) fn update_template(set: &ObjectKey, folder: Option<&Path>) -> String {
    let (name, namespace) = (set.name(), set.namespace());
    let flag = manifest_dir_flag(folder);
    format!("csi-resizer resize sts/{name} -n {namespace} --update-template{flag}")
}

/// With a space before it, and a path that holds in any folder.
fn manifest_dir_flag(folder: Option<&Path>) -> String {
    let flag = |folder: &Path| {
        let folder = std::path::absolute(folder).unwrap_or(folder.into());
        format!(" --manifest-dir {}", quote(&folder.to_string_lossy()))
    };
    folder.map(flag).unwrap_or_default()
}
