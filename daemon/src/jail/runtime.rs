//! Finding what a command line needs in order to run: its program, its interpreter and their libraries.
//!
//! Code is granted, never the folder around it: a script often lies beside files that are none of its business.

use std::collections::BTreeSet;
use std::fs;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use hearthgate_sandbox::landlock::Grants;

/// Programs that are handed code to run, by how their names begin.
const INTERPRETERS: &[&str] =
    &["node", "python", "pypy", "deno", "bun", "tsx", "ruby", "perl", "php", "java", "bash", "sh", "uv"];
/// Programs that fetch and run a package, and the further programs that they look for.
const RUNNERS: &[(&str, &[&str])] = &[
    ("npx", &["node", "npm"]),
    ("npm", &["node"]),
    ("pnpm", &["node"]),
    ("uvx", &["uv", "python3"]),
    ("uv", &["python3"]),
    ("pipx", &["python3"]),
];
/// Beside `bin`, the folders of an installation that hold code.
const CODE_FOLDERS: &[&str] = &["bin", "lib", "lib64", "libexec"];
/// A folder with one of these in it is a conda environment or a JDK, and holds nothing else.
const INSTALLATION_MARKS: &[&str] = &["conda-meta/history", "lib/jrt-fs.jar"];
/// Files that a script may import from beside itself.
const MODULE_SUFFIXES: &[(&[&str], &[&str])] =
    &[(&["py"], &["py", "pyc", "so"]), (&["js", "mjs", "cjs", "ts"], &["js", "mjs", "cjs", "ts", "node", "wasm"])];
const MAX_SIBLINGS: usize = 2000;

pub fn find_program(name: &str, search_path: &str, cwd: &Path) -> Option<PathBuf> {
    if name.contains('/') {
        return Some(cwd.join(name)).filter(|path| path.is_file());
    }
    let runnable =
        |path: &PathBuf| path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0);
    std::env::split_paths(search_path).map(|folder| cwd.join(folder).join(name)).find(runnable)
}

pub fn loads_from_working_folder(command: &[String]) -> bool {
    let is_runner = |word: &String| RUNNERS.iter().any(|(runner, _)| *runner == name_of(Path::new(word)));
    command.iter().any(|word| is_runner(word) || word == "-m" || word == "-c")
}

pub fn needs(program: &Path, arguments: &[String], search_path: &str, cwd: &Path) -> Grants {
    let mut search = Search { search_path, cwd, seen: BTreeSet::new(), grants: Grants::default() };
    search.program(program);
    search.arguments(program, arguments);
    search.grants
}

struct Search<'a> {
    search_path: &'a str,
    cwd: &'a Path,
    seen: BTreeSet<PathBuf>,
    grants: Grants,
}

impl Search<'_> {
    fn arguments(&mut self, program: &Path, arguments: &[String]) {
        let name = name_of(program);
        if name == "env" {
            let mut rest = arguments.iter().skip_while(|word| word.starts_with('-') || word.contains('='));
            if let Some(inner) = rest.next().and_then(|name| self.named(name)) {
                self.arguments(&inner, &rest.cloned().collect::<Vec<_>>());
            }
        } else if matches!(name, "npx" | "npm" | "pnpm") {
            self.node_modules(self.cwd);
        } else if is_interpreter(name) {
            // The first word that is no option is the script; after `-m` or `-c` the words are the program's own.
            let mut words = arguments.iter().take_while(|word| !matches!(word.as_str(), "-m" | "-c" | "-e"));
            let script = words.find(|word| !word.starts_with('-') && *word != "run").map(|word| self.cwd.join(word));
            if let Some(script) = script.filter(|script| script.is_file()) {
                self.script(&script);
            }
            if let [flag, module, ..] = arguments
                && flag == "-m"
            {
                self.python_module(module);
            }
        }
    }

    fn named(&mut self, name: &str) -> Option<PathBuf> {
        find_program(name, self.search_path, self.cwd).inspect(|program| self.program(program))
    }

    fn program(&mut self, path: &Path) {
        if !self.seen.insert(path.into()) {
            return;
        }
        self.grants.execute.push(path.into());
        self.installation(path);
        for (_, helpers) in RUNNERS.iter().filter(|(runner, _)| *runner == name_of(path)) {
            helpers.iter().for_each(|helper| drop(self.named(helper)));
        }
        if let Ok(real) = path.canonicalize() {
            self.program(&real);
        }
        if let Some(interpreter) = shebang(path) {
            self.script(path);
            let mut words = interpreter.split_whitespace();
            if let Some(first) = words.next().and_then(|first| self.named(first)).filter(|it| name_of(it) == "env") {
                self.arguments(&first, &words.map(String::from).collect::<Vec<_>>());
            }
        }
    }

    /// The libraries that were installed with a program: under nvm, pyenv, uv, conda, a venv or any other prefix.
    fn installation(&mut self, program: &Path) {
        let Some((folder, prefix)) = program.parent().and_then(|folder| Some((folder, folder.parent()?))) else {
            return;
        };
        match name_of(folder) {
            // A version manager's stand-in, which runs its own scripts to pick one of its versions.
            "shims" if ["versions", "installs"].iter().any(|name| prefix.join(name).is_dir()) => {
                self.grants.execute.push(prefix.into())
            }
            "bin" if INSTALLATION_MARKS.iter().any(|mark| prefix.join(mark).exists()) && prefix.parent().is_some() => {
                self.grants.execute.push(prefix.into());
            }
            "bin" => self.grants.execute.extend(CODE_FOLDERS.iter().map(|name| prefix.join(name))),
            _ => return,
        }
        if let Ok(venv) = fs::read_to_string(prefix.join("pyvenv.cfg")) {
            self.grants.read.push(prefix.join("pyvenv.cfg"));
            let homes = venv.lines().filter_map(|line| line.split_once('=')).filter(|(key, _)| key.trim() == "home");
            homes.for_each(|(_, home)| self.program(&Path::new(home.trim()).join("python3")));
        }
        if name_of(folder) == "shims" {
            // It looks for the wanted version in each folder above the working one.
            self.grants.read.extend(self.cwd.ancestors().map(|folder| folder.join(".python-version")));
        }
    }

    fn script(&mut self, script: &Path) {
        let script = script.canonicalize().unwrap_or(script.into());
        self.grants.execute.push(script.clone());
        let Some(folder) = script.parent() else { return };
        self.node_modules(folder);
        // A package's own sources: the folder under its root that holds the script, such as `dist`.
        let in_package = |part: &&Path| part.parent().is_some_and(|root| root.join("package.json").is_file());
        let Some((_, modules)) = MODULE_SUFFIXES.iter().find(|(scripts, _)| has_suffix(&script, scripts)) else {
            return;
        };
        if !has_suffix(&script, &["py"]) {
            let built = |part: &&Path| matches!(name_of(part), "dist" | "build" | "lib" | "out" | "src");
            self.grants.read.extend(folder.ancestors().take(3).filter(built).find(in_package).map(Path::to_path_buf));
        }
        let siblings = fs::read_dir(folder).into_iter().flatten().flatten().take(MAX_SIBLINGS);
        let is_module = |path: &PathBuf| {
            let package = modules.contains(&"py") && path.join("__init__.py").is_file();
            *path != script && !path.is_symlink() && (package || path.is_file() && has_suffix(path, modules))
        };
        let found: Vec<_> = siblings.map(|entry| entry.path()).filter(is_module).collect();
        if modules.contains(&"py") && !found.is_empty() {
            // Python lists a folder before it imports from it.
            self.grants.list.push(folder.into());
        }
        self.grants.read.extend(found);
    }

    fn python_module(&mut self, module: &str) {
        let top = module.split('.').next().unwrap_or_default();
        if self.cwd.join(top).join("__init__.py").is_file() || self.cwd.join(top).join("__main__.py").is_file() {
            self.grants.list.push(self.cwd.into());
            self.grants.read.push(self.cwd.join(top));
        } else if self.cwd.join(format!("{top}.py")).is_file() {
            self.grants.list.push(self.cwd.into());
            self.script(&self.cwd.join(format!("{top}.py")));
        }
    }

    /// Everywhere that Node looks for a package from `folder`.
    fn node_modules(&mut self, folder: &Path) {
        for folder in folder.ancestors() {
            self.grants.execute.push(folder.join("node_modules"));
            self.grants.read.push(folder.join("package.json"));
        }
    }
}

fn name_of(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

fn has_suffix(path: &Path, suffixes: &[&str]) -> bool {
    path.extension().is_some_and(|suffix| suffixes.iter().any(|known| suffix == *known))
}

/// Such as `python3.12`, but not `shellcheck`.
fn is_interpreter(name: &str) -> bool {
    name == "nodejs" || INTERPRETERS.contains(&name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'))
}

fn shebang(path: &Path) -> Option<String> {
    let mut start = Vec::new();
    fs::File::open(path).ok()?.take(256).read_to_end(&mut start).ok()?;
    Some(String::from_utf8_lossy(start.strip_prefix(b"#!")?).lines().next()?.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Which of `files` a command may read, in a tree that holds them all.
    fn readable(command: &[&str], files: &[(&'static str, &str)]) -> Vec<&'static str> {
        let temp = tempfile::tempdir().unwrap();
        let root = temp.path().canonicalize().unwrap();
        for (name, text) in files {
            fs::create_dir_all(root.join(name).parent().unwrap()).unwrap();
            fs::write(root.join(name), text.replace("ROOT", root.to_str().unwrap())).unwrap();
        }
        let arguments: Vec<_> = command[1..].iter().map(|word| word.to_string()).collect();
        let grants = needs(&root.join(command[0]), &arguments, "", &root);
        let granted = |name: &&str| grants.read.iter().chain(&grants.execute).any(|it| root.join(name).starts_with(it));
        files.iter().map(|(name, _)| *name).filter(granted).collect()
    }

    #[test]
    fn a_script_brings_its_modules_and_not_its_neighbours() {
        let files = ["rt/bin/python3", "server.py", "util.py", "pkg/__init__.py", "notes.txt", "private/key.py"];
        let got = readable(&["rt/bin/python3", "-u", "server.py", "notes.txt"], &files.map(|name| (name, "")));
        assert_eq!(got, files[..4]);
    }

    #[test]
    fn a_venv_program_brings_the_venv_and_its_base_but_no_data_beside_them() {
        let files = [
            ("venv/bin/serve", "#!ROOT/venv/bin/python\n"),
            ("venv/bin/python", ""),
            ("venv/pyvenv.cfg", "home = ROOT/.local/bin\n"),
            ("venv/lib/site.py", ""),
            (".local/lib/os.py", ""),
            (".local/share/keyrings/login", ""),
            (".local/release/notes", ""),
        ];
        assert_eq!(readable(&["venv/bin/serve"], &files), files.map(|(name, _)| name)[..5]);
    }

    #[test]
    fn a_node_package_brings_its_build_and_dependencies_but_not_its_env_file() {
        let files = [
            "node",
            "app/dist/cli/main.js",
            "app/dist/x.json",
            "app/package.json",
            "app/node_modules/a/i.js",
            "app/.env",
        ];
        assert_eq!(readable(&["node", "app/dist/cli/main.js"], &files.map(|name| (name, ""))), files[..5]);
    }
}
