//! etcd and kube-apiserver on loopback, with RBAC on and the roles of `deploy/` applied.

use crate::{
    api::Api,
    audit::{Audit, AuditLog},
    binaries::{Binaries, Sources},
    manifests,
    pki::{Certificate, Spec},
    process::{self, Process},
};
use anyhow::{Context, Result, bail};
use parking_lot::{Mutex, MutexGuard};
use serde_json::json;
use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

pub const SERVICE_ACCOUNT: &str = "system:serviceaccount:kube-system:csi-resizer";
/// Of the Service `kubernetes`.
pub const SERVICE_ADDRESS: &str = "10.0.0.1";
/// The flags that turn MutatingAdmissionPolicy on in Kubernetes 1.34.
pub const MUTATING_POLICIES: [&str; 2] = [
    "--feature-gates=MutatingAdmissionPolicy=true",
    "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
];
const ACCOUNTS: usize = 4000;

/// A login. The audit log tells logins apart by `id`, even those of one user.
#[derive(Clone, Debug)]
pub struct Account {
    pub id: String,
    pub user: String,
    pub token: String,
}

pub struct ControlPlane {
    pub binaries: Binaries,
    pub folder: PathBuf,
    pub port: u16,
    /// Of the API server's certificate, and of clients'.
    pub authority: Certificate,
    etcd_url: String,
    secret: String,
    next_account: AtomicUsize,
    api_server: Mutex<Option<Process>>,
    _etcd: Process,
}

impl ControlPlane {
    /// The one that all tests of a process share. Each keeps to its own namespace and driver name.
    pub fn shared() -> Arc<Self> {
        static SHARED: OnceLock<Result<Arc<ControlPlane>, String>> = OnceLock::new();
        let start = || {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()?;
            runtime.block_on(Self::start(Audit::Bodies, &[]))
        };
        let shared = SHARED.get_or_init(|| {
            std::thread::spawn(start)
                .join()
                .expect("start")
                .map_err(|error| format!("{error:#}"))
        });
        shared.clone().unwrap_or_else(|error| panic!("{error}"))
    }

    /// `flags` are added to kube-apiserver's.
    pub async fn start(audit: Audit, flags: &[&str]) -> Result<Arc<Self>> {
        let (binaries, folder) = (
            Sources::from_env()?.control_plane()?,
            process::scratch("plane"),
        );
        let [etcd_url, peer_url] =
            [(); 2].map(|()| format!("http://127.0.0.1:{}", process::free_port()));
        let mut etcd = Command::new(&binaries.etcd);
        etcd.current_dir(&folder).args([
            "--data-dir=etcd",
            "--unsafe-no-fsync",
            "--log-level=warn",
        ]);
        etcd.args([
            "--quota-backend-bytes=8000000000",
            "--listen-client-urls",
            &etcd_url,
            "--advertise-client-urls",
            &etcd_url,
        ]);
        etcd.args([
            "--listen-peer-urls",
            &peer_url,
            "--initial-advertise-peer-urls",
            &peer_url,
        ]);
        let etcd = Process::spawn(
            etcd.arg(format!("--initial-cluster=default={peer_url}")),
            &folder.join("etcd.log"),
        )?;
        let plane = Self {
            authority: write_certificates(&folder),
            secret: random_hex()?,
            port: process::free_port(),
            next_account: AtomicUsize::new(0),
            api_server: Mutex::new(None),
            _etcd: etcd,
            binaries,
            folder,
            etcd_url,
        };
        plane.write_files(audit)?;
        plane.start_api_server(flags).await?;
        let api = plane.admin();
        for object in manifests::load("base/rbac.yaml") {
            api.create(&object).await;
        }
        api.until_allowed(
            SERVICE_ACCOUNT,
            json!({"verb": "patch", "resource": "persistentvolumes"}),
        )
        .await;
        let lease = json!({"verb": "update", "group": "coordination.k8s.io", "resource": "leases", "namespace": "kube-system"});
        api.until_allowed(SERVICE_ACCOUNT, lease).await;
        Ok(Arc::new(plane))
    }

    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }

    /// Whether claims keep `allocatedResources` and the resize state, as they do by default from
    /// 1.32.
    pub fn tracks_allocation(&self) -> bool {
        self.binaries.minor >= 32
    }

    pub fn admin(&self) -> Api {
        self.api_as(&self.admin_token())
    }

    pub fn api_as(&self, token: &str) -> Api {
        Api::new(&self.authority, self.port, token)
    }

    fn admin_token(&self) -> String {
        format!("{}-admin", self.secret)
    }

    pub fn admin_kubeconfig(&self) -> PathBuf {
        self.folder.join("kubeconfig")
    }

    pub fn ca(&self) -> PathBuf {
        self.folder.join("ca.crt")
    }

    /// A new login as the service account of `deploy/`.
    pub fn service_account(&self) -> Account {
        self.account("replica", self.next_account.fetch_add(1, Ordering::Relaxed))
    }

    /// A new user with no role.
    pub fn stranger(&self) -> Account {
        self.account("user", self.next_account.fetch_add(1, Ordering::Relaxed))
    }

    pub fn audit_log(&self) -> AuditLog {
        AuditLog(self.folder.clone())
    }

    pub fn kubectl(&self) -> Command {
        let mut kubectl = Command::new(&self.binaries.kubectl);
        kubectl
            .env("KUBECONFIG", self.admin_kubeconfig())
            .env("KUBECACHEDIR", self.folder.join("kubectl"));
        kubectl
    }

    pub fn write_kubeconfig(&self, path: &Path, server: &str, token: &str, namespace: &str) {
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "testbed",
            "clusters": [{"name": "testbed", "cluster": {"server": server, "certificate-authority": self.ca()}}],
            "users": [{"name": "testbed", "user": {"token": token}}],
            "contexts": [{"name": "testbed", "context": {"cluster": "testbed", "user": "testbed", "namespace": namespace}}],
        });
        fs::write(path, config.to_string()).expect("a kubeconfig");
    }

    pub fn api_server(&self) -> MutexGuard<'_, Option<Process>> {
        self.api_server.lock()
    }

    pub fn stop_api_server(&self) {
        *self.api_server() = None;
    }

    pub async fn start_api_server(&self, flags: &[&str]) -> Result<()> {
        let server = self.spawn_api_server(self.port, flags).await?;
        *self.api_server() = Some(server);
        Ok(())
    }

    /// One more on the same etcd.
    pub async fn spawn_api_server(&self, port: u16, flags: &[&str]) -> Result<Process> {
        let mut command = Command::new(&self.binaries.api_server);
        command
            .current_dir(&self.folder)
            .args(API_SERVER_FLAGS.split_whitespace());
        command.args(
            SERVED_BY_NAME
                .map(|name| format!("--tls-sni-cert-key={name}.crt,{name}.key:{name}.test")),
        );
        command
            .arg(format!("--etcd-servers={}", self.etcd_url))
            .arg(format!("--secure-port={port}"));
        command.arg(format!("--audit-log-path=audit-{port}.log"));
        // These wait for controllers, which run only beside a real node.
        if !flags.iter().any(|it| it.starts_with("--kubelet-client")) {
            command.arg("--disable-admission-plugins=ServiceAccount,StorageObjectInUseProtection");
        }
        if (31..34).contains(&self.binaries.minor) {
            command.args([
                "--feature-gates=VolumeAttributesClass=true",
                "--runtime-config=storage.k8s.io/v1beta1=true",
            ]);
        }
        let mut server =
            Process::spawn(command.args(flags), &self.folder.join("kube-apiserver.log"))?;
        let (api, started) = (
            Api::new(&self.authority, port, &self.admin_token()),
            Instant::now(),
        );
        while api.request("GET", "/readyz", None).await.is_err() {
            if server.status().is_some() || started.elapsed() > Duration::from_secs(180) {
                bail!("kube-apiserver did not start:\n{}", server.log_tail(15));
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(server)
    }

    /// Runs the real StatefulSet and namespace controllers and the garbage collector. They act on the whole cluster,
    /// so this is not for the shared one.
    pub fn spawn_controller_manager(&self, server: &str) -> Result<Process> {
        let program = self
            .binaries
            .api_server
            .with_file_name("kube-controller-manager");
        let mut command = Command::new(program);
        command
            .arg("--kubeconfig")
            .arg(self.admin_kubeconfig())
            .args([
                "--master",
                server,
                "--kube-api-qps=500",
                "--kube-api-burst=500",
                "--controllers=statefulset,garbagecollector,namespace",
                "--leader-elect=false",
                "--secure-port=0",
            ]);
        Process::spawn(
            &mut command,
            &self.folder.join("kube-controller-manager.log"),
        )
        .context(
            "kube-controller-manager must be beside kube-apiserver, as conda-forge installs it",
        )
    }

    /// Makes etcd forget all history before `revision`.
    pub async fn compact(&self, revision: &str) -> Result<()> {
        self.etcd(
            "compaction",
            &json!({"revision": revision, "physical": true}),
        )
        .await
        .map(drop)
    }

    /// A key-value call through etcd's JSON gateway.
    pub async fn etcd(&self, call: &str, body: &serde_json::Value) -> Result<serde_json::Value> {
        match crate::api::plain_http(
            "POST",
            &format!("{}/v3/kv/{call}", self.etcd_url),
            body.to_string(),
        )
        .await?
        {
            (200, reply) => Ok(serde_json::from_str(&reply)?),
            (status, reply) => bail!("etcd answered {call} with {status}: {reply}"),
        }
    }

    fn account(&self, kind: &str, number: usize) -> Account {
        assert!(number < ACCOUNTS, "the testbed has run out of logins");
        let id = format!("{kind}-{number}");
        let user = if kind == "replica" {
            SERVICE_ACCOUNT.into()
        } else {
            id.clone()
        };
        Account {
            token: format!("{}-{id}", self.secret),
            user,
            id,
        }
    }

    fn write_files(&self, audit: Audit) -> Result<()> {
        fs::write(self.folder.join("audit.json"), audit.policy().to_string())?;

        let accounts = (0..ACCOUNTS)
            .flat_map(|number| ["replica", "user"].map(|kind| self.account(kind, number)));
        let lines: String = accounts
            .map(|Account { id, user, token }| format!("{token},{user},{id},resizers\n"))
            .collect();
        let admin = self.admin_token();
        fs::write(
            self.folder.join("tokens.csv"),
            format!("{admin},admin,admin,system:masters\n{lines}"),
        )?;
        self.write_kubeconfig(&self.admin_kubeconfig(), &self.url(), &admin, "default");
        Ok(())
    }
}

fn random_hex() -> Result<String> {
    let mut bytes = [0; 12];
    openssl::rand::rand_bytes(&mut bytes)?;
    Ok(bytes.map(|byte| format!("{byte:02x}")).concat())
}

/// Returns the authority. A client that asks for `NAME.test` is served the certificate `NAME.crt`.
fn write_certificates(folder: &Path) -> Certificate {
    let authority = Spec::authority("testbed authority").sign(None);
    let p521 = Spec {
        curve: openssl::nid::Nid::SECP521R1,
        ..Spec::authority("P-521")
    }
    .sign(None);
    let intermediate = Spec::authority("intermediate").sign(Some(&authority));
    let own_authority = Spec {
        names: &["self-signed.test"],
        ..Spec::authority("self-signed")
    };
    let dated = |valid_days, names| Spec {
        valid_days,
        ..Spec::leaf("server", names)
    };
    let certificates = [
        (
            "tls",
            Spec::leaf(
                "server",
                &["127.0.0.1", "localhost", "api.test", SERVICE_ADDRESS],
            ),
            Some(&authority),
        ),
        ("self-signed", own_authority.clone(), None),
        ("impostor", own_authority, None),
        (
            "kubelet-client",
            Spec::leaf("kube-apiserver", &["kube-apiserver"]),
            Some(&authority),
        ),
        ("p521", Spec::leaf("server", &["p521.test"]), Some(&p521)),
        (
            "chained",
            Spec::leaf("server", &["chained.test"]),
            Some(&intermediate),
        ),
        (
            "expired",
            dated(-2..-1, &["expired.test"]),
            Some(&authority),
        ),
        ("early", dated(1..2, &["early.test"]), Some(&authority)),
        (
            "nameless",
            Spec::leaf("nameless.test", &[]),
            Some(&authority),
        ),
    ];
    certificates
        .iter()
        .for_each(|(name, spec, issuer)| spec.sign(*issuer).write(folder, name));
    p521.write(folder, "p521-ca");
    intermediate.write(folder, "intermediate-ca");
    authority.write(folder, "ca");
    authority
}

const SERVED_BY_NAME: [&str; 6] = [
    "self-signed",
    "p521",
    "chained",
    "expired",
    "early",
    "nameless",
];

const API_SERVER_FLAGS: &str = "
    --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --endpoint-reconciler-type=none
    --service-cluster-ip-range=10.0.0.0/24 --tls-cert-file=tls.crt --tls-private-key-file=tls.key
    --client-ca-file=ca.crt
    --token-auth-file=tokens.csv --authorization-mode=RBAC --allow-privileged
    --service-account-key-file=tls.crt --service-account-signing-key-file=tls.key
    --service-account-issuer=https://kubernetes.default.svc
    --audit-policy-file=audit.json --audit-log-maxsize=100000";
