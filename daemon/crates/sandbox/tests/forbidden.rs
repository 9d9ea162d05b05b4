//! Forbidden acts, tried from a confined thread on files and sockets that the test made. Older kernels are imitated
//! by handling only the rights of their Landlock ABI.
#![cfg(test)]
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::os::unix::net::{UnixDatagram, UnixListener, UnixStream};
use std::path::Path;

use hearthgate_sandbox::landlock::{self, Grants, Ports};
use hearthgate_sandbox::syscalls::{BASE, CONNECT_INTERNET, LIST_FILES, WRITE_FILES};
use hearthgate_sandbox::{fds, seccomp};

fn on_a_thread(work: impl FnOnce() + Send) {
    std::thread::scope(|scope| scope.spawn(work).join().unwrap());
}

#[track_caller]
fn assert_refused<T>(outcome: io::Result<T>) {
    assert_eq!(outcome.err().map(|error| error.kind()), Some(ErrorKind::PermissionDenied));
}

fn socket(family: libc::c_int, kind: libc::c_int, protocol: libc::c_int) -> io::Result<()> {
    // SAFETY: this only makes a socket, which is closed at once.
    let closed = unsafe {
        let fd = libc::socket(family, kind, protocol);
        if fd < 0 { fd } else { libc::close(fd) }
    };
    if closed < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

fn jail_holds(folder: &Path, abi: u8) {
    let (inside, outside) = (folder.join("inside"), folder.join("outside"));
    let grants = Grants { write: vec![inside.clone()], ..Grants::default() };
    landlock::restrict(&grants, abi).unwrap();
    seccomp::seal_jail(&grants, abi).unwrap();

    fs::write(inside.join("file"), "allowed").unwrap();
    assert_refused(fs::read(&outside));
    assert_refused(nix::unistd::truncate(&outside, 0).map_err(io::Error::from));
    assert_refused(File::options().read(true).custom_flags(libc::O_TRUNC).open(&outside));
    assert_refused(UnixStream::connect(folder.join("socket")));
    assert_refused(UnixDatagram::pair());
    assert_refused(socket(libc::AF_INET, libc::SOCK_STREAM, libc::IPPROTO_MPTCP));
    assert_refused(socket(libc::AF_INET6, libc::SOCK_DGRAM, 0));
    // SAFETY: with no entries and no parameters this makes nothing, even where it is allowed.
    assert_eq!(unsafe { libc::syscall(libc::SYS_io_uring_setup, 0, 0) }, -1);
    assert_eq!(io::Error::last_os_error().kind(), ErrorKind::PermissionDenied);
}

#[test]
#[ignore = "needs a kernel with Landlock; .ci/run runs it"]
fn a_jail_holds_at_every_landlock_abi_that_this_kernel_has() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("inside")).unwrap();
    fs::write(folder.path().join("outside"), "kept").unwrap();
    let _listener = UnixListener::bind(folder.path().join("socket")).unwrap();
    assert!(landlock::kernel_abi() > 0, "this kernel has no Landlock");
    for abi in 1..=landlock::kernel_abi() {
        on_a_thread(|| jail_holds(folder.path(), abi));
    }
    assert_eq!(fs::read_to_string(folder.path().join("outside")).unwrap(), "kept");
}

#[test]
fn the_filter_for_listing_gives_names_and_sizes_but_no_contents() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("file");
    fs::write(&file, "four").unwrap();
    on_a_thread(|| {
        nix::sys::prctl::set_no_new_privs().unwrap();
        seccomp::allow_only(&[BASE, LIST_FILES]).unwrap();
        assert_eq!(fs::read_dir(folder.path()).unwrap().next().unwrap().unwrap().metadata().unwrap().len(), 4);
        assert_refused(fs::read(&file));
        assert_refused(fs::read("/proc/self/environ"));
        assert_refused(fs::remove_file(&file));
        assert_refused(File::options().write(true).custom_flags(libc::O_TMPFILE).open(folder.path()));
        assert_refused(socket(libc::AF_UNIX, libc::SOCK_STREAM, 0));
    });
}

#[test]
fn the_filter_for_writing_changes_no_mode_owner_or_time() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("file");
    on_a_thread(|| {
        nix::sys::prctl::set_no_new_privs().unwrap();
        seccomp::allow_only(&[BASE, LIST_FILES, WRITE_FILES]).unwrap();
        let (file, open_to_all) = (File::create(&path).unwrap(), fs::Permissions::from_mode(0o666));
        assert_refused(fs::set_permissions(&path, open_to_all.clone()));
        assert_refused(file.set_permissions(open_to_all));
        assert_refused(file.set_modified(std::time::UNIX_EPOCH));
        assert_refused(std::os::unix::fs::fchown(&file, None, None));
    });
}

#[test]
fn an_egress_reaches_its_own_port_and_listens_on_none() {
    const ABI_TCP: u8 = 4;
    let [own, other] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let (own, other) = (own.local_addr().unwrap(), other.local_addr().unwrap());
    on_a_thread(|| {
        let abi = landlock::kernel_abi();
        landlock::restrict(&Grants { ports: Ports::Connect(vec![own.port()]), ..Grants::default() }, abi).unwrap();
        seccomp::allow_only(&[BASE, CONNECT_INTERNET]).unwrap();
        TcpStream::connect(own).unwrap();
        assert_eq!(TcpStream::connect(other).is_err(), abi >= ABI_TCP);
        assert_refused(TcpListener::bind("127.0.0.1:0"));
        assert_refused(socket(libc::AF_INET, libc::SOCK_STREAM, libc::IPPROTO_MPTCP));
    });
}

#[test]
fn a_peer_cannot_stall_a_read_by_making_its_descriptor_blocking() {
    use std::os::fd::AsFd;
    let (reader, _writer) = io::pipe().unwrap();
    let outcome = fds::read_now(reader.as_fd(), &mut Vec::with_capacity(16));
    assert_eq!(outcome.unwrap_err().kind(), ErrorKind::WouldBlock);
}
