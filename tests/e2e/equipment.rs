//! The testbed itself: how it gets its programs, and that it leaves nothing behind.

use std::{
    fs,
    io::{Read, Write},
    net::TcpListener,
    os::unix::fs::PermissionsExt,
    path::Path,
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};
use testbed::{
    binaries::{Archive, Sources, sha512},
    process::{self, Process, Signal},
    wait,
};
use tokio::signal::unix::{SignalKind, signal};

/// Serves an archive laid out as envtest's are, whose programs only print a version. Counts the
/// downloads.
fn serve_archive() -> (Archive, Arc<AtomicUsize>) {
    let folder = process::scratch("archive");
    let programs = folder.join("controller-tools/envtest");
    fs::create_dir_all(&programs).unwrap();
    for name in ["etcd", "kube-apiserver", "kubectl"] {
        fs::write(programs.join(name), "#!/bin/sh\necho Kubernetes v1.34.1\n").unwrap();
        fs::set_permissions(programs.join(name), fs::Permissions::from_mode(0o755)).unwrap();
    }
    let bytes = Command::new("tar")
        .current_dir(folder)
        .args(["-czf", "-", "controller-tools"])
        .output()
        .unwrap()
        .stdout;
    let (listener, downloads) = (
        TcpListener::bind("127.0.0.1:0").unwrap(),
        Arc::new(AtomicUsize::new(0)),
    );
    let archive = Archive {
        url: format!("http://{}/envtest.tar.gz", listener.local_addr().unwrap()),
        sha512: sha512(&bytes),
    };
    let counter = downloads.clone();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            assert!(stream.read(&mut [0; 4096]).unwrap() > 0);
            counter.fetch_add(1, Ordering::SeqCst);
            write!(
                stream,
                "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n",
                bytes.len()
            )
            .unwrap();
            stream.write_all(&bytes).unwrap();
        }
    });
    (archive, downloads)
}

fn only(archive: Option<Archive>) -> Sources {
    Sources {
        folders: Vec::new(),
        conda: None,
        archive,
        cache: process::scratch("cache"),
        minor: None,
    }
}

#[test]
fn without_conda_the_archive_is_downloaded_once_and_installed_programs_come_first() {
    let (archive, downloads) = serve_archive();
    let sources = only(Some(archive.clone()));
    let found = sources.control_plane().unwrap();
    assert!(found.minor == 34 && found.etcd.starts_with(&sources.cache));
    assert_eq!(sources.control_plane().unwrap().etcd, found.etcd);
    let installed = Sources {
        folders: vec![found.etcd.parent().unwrap().into()],
        ..only(Some(archive))
    };
    assert_eq!(installed.control_plane().unwrap().etcd, found.etcd);
    assert_eq!(downloads.load(Ordering::SeqCst), 1);
}

#[test]
fn a_wrong_checksum_unpacks_nothing_and_a_failure_says_what_to_install() {
    let sources = only(Some(Archive {
        sha512: sha512(b"another"),
        ..serve_archive().0
    }));
    let error = format!("{:#}", sources.control_plane().unwrap_err());
    assert!(
        error.contains("SHA-512") && error.contains("Install micromamba, or put etcd"),
        "{error}"
    );
    assert!(
        fs::read_dir(&sources.cache)
            .unwrap()
            .all(|entry| entry.unwrap().path().is_file())
    );
}

/// Runs a copy of this test, which starts a child and a scratch folder, and then ends badly.
#[tokio::test]
async fn nothing_outlives_a_panic_ctrl_c_or_sigkill() {
    if let Some(report) = std::env::var_os("REPORT_TO") {
        // A script's background job inherits SIGINT as ignored, so the default cannot be relied on.
        let mut ctrl_c = signal(SignalKind::interrupt()).unwrap();
        let folder = process::scratch("doomed");
        let child = Process::spawn(Command::new("sleep").arg("600"), &folder.join("log")).unwrap();
        fs::write(report, format!("{} {}\n", child.pid(), folder.display())).unwrap();
        // Like the shared control plane, which lives in a static.
        std::mem::forget(child);
        assert!(std::env::var_os("PANIC").is_none());
        ctrl_c.recv().await;
        // Like the signal's default action, this runs no destructor.
        std::process::exit(130);
    }
    for signal in [None, Some(Signal::INT), Some(Signal::KILL)] {
        let folder = process::scratch("parent");
        let mut copy = Command::new(std::env::current_exe().unwrap());
        copy.arg("nothing_outlives")
            .env("REPORT_TO", folder.join("report"))
            .envs(signal.is_none().then_some(("PANIC", "1")));
        let parent = Process::spawn(&mut copy, &folder.join("log")).unwrap();
        let read = async || {
            fs::read_to_string(folder.join("report"))
                .ok()
                .filter(|it| it.ends_with('\n'))
                .ok_or(parent.log())
        };
        let report = wait::until("the copy's report", read).await;
        let (pid, scratch) = report.trim().split_once(' ').unwrap();
        signal.into_iter().for_each(|signal| parent.signal(signal));

        let running = || {
            let state = Command::new("ps")
                .args(["-o", "stat=", "-p", pid])
                .output()
                .unwrap()
                .stdout;
            state.first().is_some_and(|state| *state != b'Z')
        };
        wait::until_true("the child and the folder to go", || {
            !running() && !Path::new(scratch).exists()
        })
        .await;
    }
}
