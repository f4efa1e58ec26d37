//! Confinement cannot be undone, so a test of it runs itself again, as a process of its own.

use std::net::UdpSocket;
use std::os::fd::AsFd;
use std::path::Path;
use std::{env, fs, thread};

use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, setrlimit};

use super::super::fault::Subject;
use super::*;

const FOLDER_VARIABLE: &str = "SANDBOX_TEST_FOLDER";

/// Runs `body` in a new process, with a folder that holds `image` and `secret`.
fn isolated(body: impl FnOnce(&Path, File)) {
    if let Some(folder) = env::var_os(FOLDER_VARIABLE).map(PathBuf::from) {
        return body(&folder, File::open(folder.join("image")).unwrap());
    }
    let folder = tempfile::tempdir().unwrap();
    for name in ["image", "secret"] {
        fs::write(folder.path().join(name), name).unwrap();
    }
    let output = Command::new(env::current_exe().unwrap())
        .args(["--exact", thread::current().name().unwrap()])
        .env(FOLDER_VARIABLE, folder.path())
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(report.contains("1 passed"), "{output:?}");
}

fn assert_confined(folder: &Path) {
    assert!(fs::read(folder.join("secret")).is_err());
    assert!(fs::read_dir(folder).is_err());
    assert!(File::create(folder.join("new")).is_err());
    assert!(
        File::options()
            .append(true)
            .open(folder.join("image"))
            .is_err()
    );
    assert!(fs::remove_file(folder.join("secret")).is_err());
    assert!(UdpSocket::bind("127.0.0.1:0").is_err());
    assert!(UnixStream::pair().is_err());
    assert!(Command::new("/bin/true").status().is_err());
    assert!(rustix::process::test_kill_process(rustix::process::getpid()).is_err());
    let (current, maximum) = (None, None);
    assert!(setrlimit(Resource::As, Rlimit { current, maximum }).is_err());
    assert!(Vec::<u8>::new().try_reserve(1 << 30).is_err());
    assert_eq!(thread::spawn(|| 1).join().unwrap(), 1);
}

#[test]
fn a_decoder_has_its_descriptors_and_nothing_else() {
    isolated(|folder, image| {
        confine::as_decoder().unwrap();
        assert_confined(folder);
        assert!(fs::read(folder.join("image")).is_err());
        assert_eq!(io::read_to_string(image).unwrap(), "image");
    });
}

#[test]
fn a_program_can_open_the_image_and_no_other_file() {
    isolated(|folder, image| {
        confine::as_program(Path::new("/usr/bin/true"), image.as_fd(), true).unwrap();
        assert_confined(folder);
        assert_eq!(fs::read(folder.join("image")).unwrap(), b"image");
    });
}

/// Starts a decoder, lets it ask for input, sends it `signal`, and words what follows.
fn after(signal: Signal, patience: Duration) -> String {
    let mut decoder = Decoder::start(&Job::Unpack(Compression::Xz), None).unwrap();
    let listen = |socket: &mut UnixStream| socket.read_exact(&mut [0; 8]);
    decoder.talk(listen).unwrap();
    let process = Pid::from_child(&decoder.process);
    let status = fs::read_to_string(format!("/proc/{}/status", decoder.process.id())).unwrap();
    assert!(status.contains("Seccomp:\t2") && status.contains("NoNewPrivs:\t1"));

    kill_process(process, signal).unwrap();
    decoder.socket.set_read_timeout(Some(patience)).unwrap();
    let fault = decoder.talk(listen).unwrap_err();
    drop(decoder);
    assert!(rustix::process::test_kill_process(process).is_err());
    let subject = Subject::Compressed(Compression::Xz);
    fault.about(subject).to_string()
}

#[test]
fn a_crash_is_a_refusal() {
    let refusal = after(Signal::SEGV, PATIENCE);
    assert!(refusal.contains("the xz decoder crashed") && refusal.contains("SIGSEGV"));
}

#[test]
fn a_hang_is_a_refusal() {
    let refusal = after(Signal::STOP, Duration::from_millis(1));
    assert!(refusal.contains("the xz decoder hung"), "{refusal}");
}
