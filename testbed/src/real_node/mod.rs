//! One real node: containerd, kubelet, the scheduler and every controller, with a driver whose
//! volumes fill and grow. It runs only inside the [`sandbox`].

mod controller;
pub mod image;
mod node_plugin;
mod registration;
pub mod sandbox;
mod workload;

pub use workload::Workload;

use crate::{
    audit::Audit,
    control_plane::{ControlPlane, MUTATING_POLICIES, SERVICE_ADDRESS},
    manifests,
    process::{self, Process, succeed},
    scene::Scene,
    wait,
};
use anyhow::{Result, ensure};
use node_plugin::NodePlugin;
use serde_json::json;
use std::{fs, path::Path, process::Command};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
};

/// Kubelet refuses an address in 127.0.0.0/8. This one is on the sandbox's loopback interface.
const NODE_ADDRESS: &str = "10.1.0.1";
const OUR_IMAGE: &str = concat!("csi-resizer:", env!("CARGO_PKG_VERSION"));
/// Kubelet signs it itself, for the node's name alone, as under kubeadm.
const KUBELET_CERTIFICATE: &str = "/var/lib/kubelet/pki/kubelet.crt";
const CONTROLLER: &str = "deployment/csi-controller";

pub struct RealNode {
    /// First, so that they end before the API server does.
    tasks: JoinSet<()>,
    /// Its driver is the one that serves every volume.
    pub scene: Scene,
    pub plugin: NodePlugin,
    processes: Vec<Process>,
}

impl RealNode {
    /// With `deploy/base` running the sandbox's `csi-resizer`. Its tasks need this runtime to go on.
    pub async fn start() -> Result<Self> {
        ensure!(sandbox::is_inside(), "run this with `cargo node`");
        for address in [SERVICE_ADDRESS, NODE_ADDRESS] {
            succeed(Command::new("ip").args(["address", "add", address, "dev", "lo"]))?;
        }
        let flags = [
            "--kubelet-client-certificate=kubelet-client.crt",
            "--kubelet-client-key=kubelet-client.key",
            "--kubelet-preferred-address-types=InternalIP",
        ];
        let plane =
            ControlPlane::start(Audit::Requests, &[&flags[..], &MUTATING_POLICIES].concat())
                .await?;
        tokio::spawn(forward(
            TcpListener::bind((SERVICE_ADDRESS, 443)).await?,
            plane.port,
        ));
        let scene = Scene::named(plane, &sandbox::program("csi-resizer"), "real").await;
        let mut node = Self {
            tasks: JoinSet::new(),
            plugin: NodePlugin::listen(&scene.driver.name())?,
            scene,
            processes: Vec::new(),
        };
        node.start_programs().await?;

        let Scene {
            api,
            driver,
            program,
            ..
        } = &node.scene;
        let registration = json!({
            "apiVersion": "storage.k8s.io/v1", "kind": "CSIDriver", "metadata": {"name": driver.name()}, "spec": {"attachRequired": false},
        });
        api.create(&registration).await;
        node.tasks
            .spawn(controller::run(api.clone(), driver.clone()));
        image::import_resizer(OUR_IMAGE, program)?;
        let mut deployment = manifests::load("base/controller.yaml").remove(0);
        // The driver is served from this process, so its container only sleeps.
        let container = &mut deployment["spec"]["template"]["spec"]["containers"][0];
        (container["image"], container["args"]) = (image::SHELL.into(), json!([]));
        api.create(&deployment).await;
        node.until_rolled_out().await;
        Ok(node)
    }

    async fn start_programs(&mut self) -> Result<()> {
        let plane = self.scene.plane.clone();
        write_configuration(&plane.folder)?;
        let mut start = |line: &str| {
            let (program, args) = line.split_once(' ').unwrap_or_default();
            let mut command = Command::new(program);
            command
                .current_dir(&plane.folder)
                .args(args.split_whitespace());
            let log = Path::new("/var/log").join(program);
            Process::spawn(&mut command, &log).map(|it| self.processes.push(it))
        };
        start("containerd --config=containerd.toml")?;
        let answers =
            async || succeed(Command::new("ctr").arg("version")).map_err(|it| it.to_string());
        wait::until("containerd", answers).await;
        image::import_shell()?;
        let alone = "--kubeconfig=kubeconfig --leader-elect=false --secure-port=0";
        start(&format!("kube-scheduler {alone}"))?;
        start(&format!(
            "kube-controller-manager {alone} --root-ca-file=ca.crt --flex-volume-plugin-dir=/var/lib/flex"
        ))?;
        start(&format!(
            "kubelet --kubeconfig=kubeconfig --config=kubelet.json --node-ip={NODE_ADDRESS}"
        ))?;
        self.kubectl("create clusterrolebinding kubelet-api --clusterrole=system:kubelet-api-admin --user=kube-apiserver").await.map_err(anyhow::Error::msg)?;
        Ok(())
    }

    /// In the scene's namespace, unless the line names another.
    pub async fn kubectl(&self, line: &str) -> Result<String, String> {
        let mut kubectl = self.scene.plane.kubectl();
        kubectl.args(["-n", &self.scene.name]).args(line.split(' '));
        let output = process::output(kubectl).await;
        let [out, err] =
            [output.stdout, output.stderr].map(|it| String::from_utf8_lossy(&it).into_owned());
        if output.status.success() {
            Ok(out)
        } else {
            Err(err)
        }
    }

    async fn until_rolled_out(&self) {
        if let Err(error) = self
            .kubectl(&format!(
                "rollout status -n kube-system {CONTROLLER} --timeout=3m"
            ))
            .await
        {
            let logs: Vec<_> = self.processes.iter().map(|it| it.log_tail(15)).collect();
            let pods = self.kubectl("describe pods -n kube-system").await;
            panic!(
                "{error}\n{}\n{}",
                logs.join("\n\n"),
                pods.unwrap_or_else(|it| it)
            );
        }
    }

    /// Changes the sidecar's image to one with this executable.
    pub async fn switch_to(&self, executable: &Path) -> Result<()> {
        let name = format!("resizer:{}", fastrand::u32(..));
        image::import_resizer(&name, executable)?;
        // Upstream has no /readyz.
        let container = json!({"name": "csi-resizer", "image": name, "readinessProbe": null});
        let patch = json!({"spec": {"template": {"spec": {"containers": [container]}}}});
        let patched = self
            .kubectl(&format!("patch -n kube-system {CONTROLLER} -p {patch}"))
            .await;
        patched.map_err(anyhow::Error::msg)?;
        self.until_rolled_out().await;
        wait::until("the old pods to end", async || {
            let images = self.kubectl("get pods -n kube-system -l app.kubernetes.io/name=csi-controller -o jsonpath={..spec.containers[1].image}").await?;
            images.split(' ').all(|it| it == name).then_some(()).ok_or(images)
        }).await;
        Ok(())
    }

    /// From its chart, with nothing set but the image and kubelet's CA.
    pub async fn install_autoscaler(&self) {
        let mut helm = Command::new("helm");
        helm.env("KUBECONFIG", self.scene.plane.admin_kubeconfig());
        helm.args([
            "install",
            "autoscaler",
            "--namespace=kube-system",
            "--wait",
            "--set=image.repository=csi-resizer",
        ]);
        helm.arg(format!(
            "--set-file=kubelet.certificateAuthority.pem={KUBELET_CERTIFICATE}"
        ));
        helm.arg(manifests::path("autoscaler"));
        let output = process::output(helm).await;
        assert!(output.status.success(), "{output:?}");
    }
}

/// No kube-proxy runs, so this is how pods reach the API server.
async fn forward(listener: TcpListener, port: u16) {
    while let Ok((mut client, _)) = listener.accept().await {
        tokio::spawn(async move {
            let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
            tokio::io::copy_bidirectional(&mut client, &mut server).await
        });
    }
}

/// The sandbox may not use cgroups, AppArmor, iptables or overlay mounts.
fn write_configuration(folder: &Path) -> Result<()> {
    let containerd = format!(
        r#"version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{}"
disable_cgroup = true
disable_apparmor = true
restrict_oom_score_adj = true
containerd.snapshotter = "native"
cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "{}" }}
"#,
        image::SHELL,
        folder.join("cni").display()
    );
    let addresses =
        json!({"type": "host-local", "subnet": "10.2.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]});
    let network = json!({"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": addresses}]});
    let kubelet = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
        "address": NODE_ADDRESS, "authentication": {"x509": {"clientCAFile": folder.join("ca.crt")}},
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "featureGates": {"KubeletInUserNamespace": true}, "cgroupsPerQOS": false, "enforceNodeAllocatable": [],
        "makeIPTablesUtilChains": false, "oomScoreAdj": 0, "failSwapOn": false, "resolvConf": "",
        "evictionHard": {"memory.available": "1Mi"}, "imageGCHighThresholdPercent": 100, "volumePluginDir": "/var/lib/flex",
    });
    fs::create_dir(folder.join("cni"))?;
    fs::write(folder.join("cni/pods.conflist"), network.to_string())?;
    fs::write(folder.join("containerd.toml"), containerd)?;
    Ok(fs::write(folder.join("kubelet.json"), kubelet.to_string())?)
}
