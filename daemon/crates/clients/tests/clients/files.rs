use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use hearthgate_clients::ConfigFile;

#[test]
fn a_change_by_another_program_is_not_overwritten() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("mcp.json");
    for expected in ["made", "changed"] {
        let file = ConfigFile::read(path.clone()).unwrap();
        fs::write(&path, expected).unwrap();
        assert!(file.replace("ours").unwrap_err().to_string().contains("another program"));
        assert_eq!(fs::read_to_string(&path).unwrap(), expected);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}

#[test]
fn a_dangling_link_stays_a_link_and_its_new_target_is_private() {
    let folder = tempfile::tempdir().unwrap();
    let link = folder.path().join("mcp.json");
    symlink("dotfiles/mcp.json", &link).unwrap();
    let file = ConfigFile::read(link.clone()).unwrap();
    assert!(!file.is_private());
    assert_eq!(file.replace("new").unwrap(), None);
    assert!(link.is_symlink());
    assert_eq!((fs::read_to_string(&link).unwrap(), link.metadata().unwrap().mode() & 0o777), ("new".into(), 0o600));
}

#[test]
fn what_is_read_only_no_file_or_no_utf8_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("mcp.json");
    let problem =
        |path: &std::path::Path| ConfigFile::read(path.into()).and_then(|it| it.replace("")).unwrap_err().to_string();
    assert_eq!(problem(folder.path()), "it is not a file");
    fs::write(&path, b"{\n\"\xe9\": 1}").unwrap();
    assert!(problem(&path).starts_with("line 2: this is not UTF-8"));
    fs::write(&path, "{}").unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o444)).unwrap();
    assert!(problem(&path).starts_with("it is read-only"));
}

#[test]
fn a_file_has_a_limit() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(128 << 20).unwrap();
    assert!(ConfigFile::read(file.path().into()).is_ok());
    file.as_file().set_len((128 << 20) + 1).unwrap();
    assert!(ConfigFile::read(file.path().into()).err().unwrap().to_string().contains("limit of 128 MiB"));
}
