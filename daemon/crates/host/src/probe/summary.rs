//! The tree that a walk builds, and the few folders and files of it that are worth telling.

use std::cmp::Reverse;
use std::ffi::{CStr, CString};

use jiff::Timestamp;

use crate::facts::{Entry, Folder, Walk};

const LARGEST_FOLDERS: usize = 10;
const MOST_CROWDED_FOLDERS: usize = 5;
const LARGEST_FILES: usize = 5;

/// A folder. Its parent comes before it in the tree.
pub struct Node {
    pub parent: usize,
    pub name: CString,
    pub bytes: u64,
    pub entries: u64,
}

pub struct LargeFile {
    pub bytes: u64,
    pub parent: usize,
    pub name: CString,
    pub modified: Timestamp,
}

impl LargeFile {
    pub const SMALLEST: u64 = 256 << 10;
}

#[derive(Default)]
pub struct Tree {
    pub nodes: Vec<Node>,
    files: Vec<LargeFile>,
    pub unreadable: u64,
    pub partial: bool,
}

impl Tree {
    pub fn add(&mut self, node: usize, bytes: u64, entries: u64, large: Vec<LargeFile>) {
        let node = &mut self.nodes[node];
        node.bytes = node.bytes.saturating_add(bytes);
        node.entries += entries;
        if !large.is_empty() {
            self.files.extend(large);
            self.files.sort_by_key(|file| Reverse(file.bytes));
            self.files.truncate(LARGEST_FILES);
        }
    }

    /// The path of `node`, or of the entry `name` in it.
    pub fn path(&self, root: &str, node: usize, name: Option<&CStr>) -> String {
        let lineage =
            std::iter::successors(Some(node), |node| Some(self.nodes[*node].parent)).take_while(|node| *node != 0);
        let names: Vec<&CStr> = name.into_iter().chain(lineage.map(|node| self.nodes[node].name.as_c_str())).collect();
        let path =
            names.iter().rev().fold(std::path::PathBuf::from(root), |path, name| path.join(&*name.to_string_lossy()));
        path.display().to_string()
    }

    pub fn summarise(mut self, root: &str) -> Walk {
        for child in (1..self.nodes.len()).rev() {
            let Node { parent, bytes, entries, .. } = self.nodes[child];
            self.add(parent, bytes, entries, Vec::new());
        }
        let mut chosen = self.leading(|node| node.bytes, LARGEST_FOLDERS);
        chosen.extend(self.leading(|node| node.entries, MOST_CROWDED_FOLDERS));
        chosen.sort_by_key(|node| (Reverse(self.nodes[*node].bytes), *node));
        chosen.dedup();
        let folder = |node: usize| Folder {
            path: self.path(root, node, None),
            bytes: self.nodes[node].bytes,
            entries: self.nodes[node].entries,
        };
        let file = |file: &LargeFile| Entry {
            path: self.path(root, file.parent, Some(&file.name)),
            bytes: file.bytes,
            modified: file.modified,
            folder: false,
        };
        Walk {
            root: root.to_owned(),
            bytes: self.nodes[0].bytes,
            entries: self.nodes[0].entries,
            partial: self.partial,
            unreadable_folders: self.unreadable,
            folders: chosen.into_iter().map(folder).collect(),
            files: self.files.iter().map(file).collect(),
        }
    }

    /// The folders with the most `weight`, less those that owe nine tenths of it to one subfolder.
    fn leading(&self, weight: impl Fn(&Node) -> u64, most: usize) -> Vec<usize> {
        let mut heaviest_child = vec![0; self.nodes.len()];
        for node in &self.nodes[1..] {
            heaviest_child[node.parent] = heaviest_child[node.parent].max(weight(node));
        }
        let least = (weight(&self.nodes[0]) / 100).max(1);
        let tells = |node: &usize| {
            let own = weight(&self.nodes[*node]);
            own >= least && heaviest_child[*node] < own - own / 10
        };
        let mut leading: Vec<usize> = (1..self.nodes.len()).filter(tells).collect();
        leading.sort_by_key(|node| Reverse(weight(&self.nodes[*node])));
        leading.truncate(most);
        leading
    }
}
