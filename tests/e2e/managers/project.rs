//! A folder in which a user runs the real OpenTofu, Helm 4 or kubectl.

use crate::e2e::user::User;
use serde_json::{Value, json};
use std::{fs, path::PathBuf};
use testbed::{binaries, process, pvc::Pvc, scene::Scene};

const MAX_SIZE: &str = "csi-resizer/max-size";

pub struct Project<'a> {
    scene: &'a Scene,
    pub user: User,
    pub folder: PathBuf,
}

impl<'a> Project<'a> {
    pub async fn new(scene: &'a Scene) -> Self {
        let (user, folder) = (User::admin(scene).await, process::scratch("project"));
        Self {
            scene,
            user,
            folder,
        }
    }

    /// `helm` and `tofu` are on its PATH.
    pub async fn run(&self, line: &str) -> String {
        let tools = [
            ("helm", binaries::helm as fn() -> PathBuf),
            ("tofu", binaries::opentofu),
        ];
        let used = tools.iter().filter(|(name, _)| line.contains(name));
        let path: String = used
            .map(|(_, folder)| format!("{}:", folder().display()))
            .collect();
        let line = format!(
            "export PATH={path}$PATH && cd {} && {line}",
            self.folder.display()
        );
        self.user.shell(self.scene, &line).await
    }

    /// `annotation` is one more for the claim, and `block` one more for the resource.
    pub async fn tofu(&self, size: &str, annotation: &str, block: &str) {
        self.configure_tofu(size, annotation, block).await;
        self.run("tofu apply -auto-approve").await;
    }

    pub async fn configure_tofu(&self, size: &str, annotation: &str, block: &str) {
        let (name, kubeconfig) = (&self.scene.name, self.user.kubeconfig.display());
        let configuration = format!(
            r#"terraform {{
              required_providers {{ kubernetes = {{ source = "registry.terraform.io/hashicorp/kubernetes" }} }}
            }}
            provider "kubernetes" {{ config_path = "{kubeconfig}" }}
            resource "kubernetes_persistent_volume_claim_v1" "data" {{
              wait_until_bound = false
              metadata {{
                name = "data"
                namespace = "{name}"
                annotations = {{
                  "{MAX_SIZE}" = "1Ti"
                  {annotation}
                }}
              }}
              spec {{
                access_modes = ["ReadWriteOnce"]
                storage_class_name = "{name}"
                resources {{ requests = {{ storage = "{size}" }} }}
              }}
              {block}
            }}"#
        );
        fs::write(self.folder.join("main.tf"), configuration).unwrap();
        let plugins = binaries::opentofu().join("../plugins");
        self.run(&format!("tofu init -plugin-dir={}", plugins.display()))
            .await;
    }

    /// With no size, the release has no claim.
    pub async fn helm(&self, size: Option<&str>) {
        self.release(size.map(|it| self.scene.claim_manifest("data", it)))
            .await;
    }

    pub async fn release(&self, object: Option<Value>) -> String {
        self.write_chart(object);
        self.run("helm upgrade --install shop .").await
    }

    pub fn write_chart(&self, object: Option<Value>) {
        fs::create_dir_all(self.folder.join("templates")).unwrap();
        let chart = json!({"apiVersion": "v2", "name": "shop", "version": "1.0.0"});
        fs::write(self.folder.join("Chart.yaml"), chart.to_string()).unwrap();
        let template = object.map(|it| it.to_string()).unwrap_or_default();
        fs::write(self.folder.join("templates/object.yaml"), template).unwrap();
    }

    pub async fn kubectl(&self, flags: &str, object: &Value) -> String {
        self.write_manifest(object);
        self.run(&format!("kubectl apply {flags} -f object.json"))
            .await
    }

    pub fn write_manifest(&self, object: &Value) {
        fs::write(self.folder.join("object.json"), object.to_string()).unwrap();
    }
}

pub async fn until_released(pvc: &Pvc) {
    let owns_size = |it: &Value| {
        it["manager"] == "csi-resizer" && it["fieldsV1"]["f:spec"].to_string().contains("f:storage")
    };
    let is_released = |claim: &Value| {
        !testbed::objects::items(&claim["metadata"]["managedFields"])
            .iter()
            .any(owns_size)
    };
    pvc.until("to be let go of", is_released).await;
}
