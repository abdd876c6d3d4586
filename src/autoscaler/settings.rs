//! The values of the autoscaler's flags.

use crate::{
    k8s::{
        election::{LeaseName, LeaseSettings},
        settings::ServiceSettings,
    },
    model::ObjectKey,
    sizing::autoscaler_lease,
};
use std::{path::PathBuf, time::Duration};

#[derive(Clone, Debug)]
pub struct AutoscalerSettings {
    pub interval: Duration,
    /// `None` is all of them.
    pub namespace: Option<String>,
    pub dry_run: bool,
    pub kubelet_ca: Option<PathBuf>,
    pub kubelet_insecure_tls: bool,
    /// Whose token kubelets get.
    pub kubelet_service_account: Option<String>,
    pub service: ServiceSettings,
}

impl AutoscalerSettings {
    /// It is in the Lease's namespace, which is usually the pod's.
    pub(crate) fn kubelet_account(&self) -> Option<ObjectKey> {
        let name = self.kubelet_service_account.clone()?;
        let LeaseName { namespace, name } =
            LeaseName::new(self.service.lease_namespace.as_deref(), name);
        Some(ObjectKey::new(&namespace, &name))
    }

    pub fn lease(&self) -> Option<LeaseSettings> {
        self.service
            .lease(autoscaler_lease(self.namespace.as_deref()))
    }
}
