//! Following symlinks as the kernel would, to a file that need not exist yet.

use std::io;
use std::path::{Component, Path, PathBuf};

use nix::errno::Errno;

/// The kernel's own limit.
const MAX_LINKS: usize = 40;

/// The real spelling of an absolute path. A link is followed even where its target is missing, since a write
/// through it would make that target.
pub fn real_path(path: &Path) -> io::Result<PathBuf> {
    let mut real = PathBuf::from("/");
    follow(&mut real, path, &mut 0)?;
    Ok(real)
}

fn follow(real: &mut PathBuf, path: &Path, links: &mut usize) -> io::Result<()> {
    for component in path.components() {
        match component {
            Component::RootDir => *real = "/".into(),
            Component::ParentDir => drop(real.pop()),
            Component::CurDir | Component::Prefix(_) => {}
            Component::Normal(name) => {
                real.push(name);
                match nix::fcntl::readlink(real.as_path()) {
                    Ok(_) if *links == MAX_LINKS => return Err(Errno::ELOOP.into()),
                    Ok(target) => {
                        *links += 1;
                        real.pop();
                        follow(real, Path::new(&target), links)?;
                    }
                    // No link, or nothing there at all.
                    Err(Errno::EINVAL | Errno::ENOENT | Errno::ENOTDIR) => {}
                    Err(Errno::ENAMETOOLONG) if name.len() > 255 => {}
                    Err(errno) => return Err(errno.into()),
                }
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use proptest::prelude::*;

    use super::*;

    fn tree() -> (tempfile::TempDir, PathBuf) {
        let temp = tempfile::tempdir().unwrap();
        let root = temp.path().canonicalize().unwrap();
        std::fs::create_dir_all(root.join("a/b")).unwrap();
        for (link, target) in [("up", "a/b"), ("a/back", ".."), ("dangling", "a/missing"), ("loop", "loop")] {
            symlink(target, root.join(link)).unwrap();
        }
        (temp, root)
    }

    #[test]
    fn a_missing_tail_is_kept_and_a_dangling_link_is_followed() {
        let (_temp, root) = tree();
        assert_eq!(real_path(&root.join("up/new/file")).unwrap(), root.join("a/b/new/file"));
        assert_eq!(real_path(&root.join("dangling")).unwrap(), root.join("a/missing"));
        assert_eq!(real_path(&root.join("missing/../up")).unwrap(), root.join("a/b"));
        assert!(real_path(&root.join("loop")).is_err());
    }

    proptest! {
        #![proptest_config(crate::seeded(200))]

        #[test]
        fn what_exists_resolves_as_the_kernel_resolves_it(parts in prop::collection::vec("a|b|up|back|\\.\\.|\\.", 0..6)) {
            let (_temp, root) = tree();
            let path = root.join(parts.join("/"));
            if let Ok(real) = path.canonicalize() {
                prop_assert_eq!(real_path(&path).unwrap(), real);
            }
        }
    }
}
