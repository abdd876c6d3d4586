//! The flags that choose a cluster and a user, and the commands that must repeat them.

use crate::{
    ctl::guard::INSTALL,
    k8s::client::config::{ConfigSource, Impersonation},
    sizing::{parse, policy::Verdict, shell::quote},
};
use std::path::PathBuf;

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Cluster")]
pub(crate) struct ClusterFlags {
    /// The user started this program through kubectl.
    #[arg(skip)]
    pub is_plugin: bool,
    /// The PVCs' namespace [default: the context's]
    #[arg(short, long, global = true, value_parser = parse::name)]
    pub namespace: Option<String>,
    /// The kubeconfig file [default: KUBECONFIG, else ~/.kube/config, else the pod's service
    /// account]
    #[arg(long, global = true, value_name = "PATH")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context [default: the current one]
    #[arg(long, global = true)]
    pub context: Option<String>,
    /// A user to impersonate
    #[arg(long = "as", global = true, value_name = "USER", value_parser = parse::text)]
    pub as_user: Option<String>,
    /// A group to impersonate; it may be repeated
    #[arg(long, global = true, value_name = "GROUP", requires = "as_user")]
    pub as_group: Vec<String>,
}

impl ClusterFlags {
    pub(crate) fn source(&self) -> ConfigSource {
        let impersonation = Impersonation {
            user: self.as_user.clone(),
            groups: self.as_group.clone(),
        };
        ConfigSource::like_kubectl(self.kubeconfig.clone(), self.context.clone(), impersonation)
    }

    pub(crate) fn program(&self) -> &'static str {
        if self.is_plugin {
            "kubectl csi-resizer"
        } else {
            "csi-resizer"
        }
    }

    /// In words, with any command as [`Self::suggest`] makes it.
    pub(crate) fn tell(&self, verdict: &Verdict, now: i64) -> Option<String> {
        verdict.message_with(now, |command| self.suggest(command))
    }

    /// Makes a command that begins with `kubectl` or `csi-resizer` act on this cluster as this
    /// user, and not on the current context.
    pub(crate) fn suggest(&self, command: &str) -> String {
        let kubeconfig = self.kubeconfig.as_ref().map(|it| it.display().to_string());
        let mut flags = String::new();
        for (flag, values) in [
            ("kubeconfig", kubeconfig.as_slice()),
            ("context", self.context.as_slice()),
            ("as", self.as_user.as_slice()),
            ("as-group", &self.as_group),
        ] {
            flags.extend(values.iter().map(|it| format!(" --{flag}={}", quote(it))));
        }
        match command.split_once(' ').unwrap_or((command, "")) {
            _ if command == INSTALL => {
                let both: Vec<_> = INSTALL.split(" | ").map(|it| self.suggest(it)).collect();
                both.join(" | ")
            }
            ("csi-resizer", rest) => format!("{}{flags} {rest}", self.program()),
            (program, rest) => format!("{program}{flags} {rest}"),
        }
    }
}

impl ConfigSource {
    /// As kubectl does: the flag, else `KUBECONFIG`, else `~/.kube/config`, else the pod's service
    /// account.
    fn like_kubectl(
        kubeconfig: Option<PathBuf>,
        context: Option<String>,
        impersonation: Impersonation,
    ) -> Self {
        let mut usual: Vec<_> = match std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty())
        {
            Some(list) => std::env::split_paths(&list).collect(),
            None => std::env::home_dir()
                .map(|home| home.join(".kube/config"))
                .into_iter()
                .collect(),
        };
        usual.retain(|path| path.is_file());
        let advice = "no kubeconfig was found either; set KUBECONFIG or pass --kubeconfig";
        Self {
            kubeconfigs: kubeconfig.map_or(usual, |path| vec![path]),
            context,
            impersonation,
            server: None,
            advice,
        }
    }
}
