//! Tells which files have changed.
//!
//! The system's events only say when to look. What has changed comes from comparing two scans, which is right however
//! an editor saves and whichever events are lost.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_manifest::{Diagnostic, Digest};
use berth_project::Input;
use notify::{RecommendedWatcher, RecursiveMode, Watcher as _};
use tokio::sync::Notify;
use tokio::time::timeout;
use walkdir::WalkDir;

use crate::Reporter;
use crate::context::Context;

/// A save is over when no event has come for this long.
const QUIET: Duration = Duration::from_millis(10);
/// A file that is empty or gone is more likely in the middle of a save, and deploying it would prune its objects.
const DOUBT: Duration = Duration::from_millis(300);
/// A file that is written all the time must not hold up the others.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

#[derive(PartialEq)]
pub(crate) struct Stamp {
    size: u64,
    changed_at: [i64; 2],
    inode: u64,
}

pub(crate) type Stamps = BTreeMap<PathBuf, Stamp>;

/// Version control's folders, and what editors write beside a file.
fn is_scratch(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    matches!(&*name, ".git" | ".hg" | ".jj" | "4913")
        || ["~", ".swp", ".swx", "___jb_tmp___", "___jb_old___"].iter().any(|end| name.ends_with(end))
        || name.starts_with(".#")
        || name.starts_with('#') && name.ends_with('#')
}

/// The files that `covers` takes, and the folders in which a change to them shows.
pub(crate) fn scan(
    roots: impl Iterator<Item = PathBuf>,
    covers: impl Fn(&Path, bool) -> bool,
) -> (Stamps, HashSet<PathBuf>) {
    let (mut files, mut folders) = (Stamps::new(), HashSet::new());
    // Each line that is printed into such a file would be another change.
    let own_output = ["/dev/stdout", "/dev/stderr"]
        .map(|stream| Path::new(stream).metadata().map(|own| (own.dev(), own.ino())).ok());
    for root in roots {
        folders.extend(root.ancestors().skip(1).find(|folder| folder.is_dir()).map(Path::to_owned));
        let entries = WalkDir::new(&root).follow_links(true).into_iter();
        for entry in entries
            .filter_entry(|own| !is_scratch(own.path()) && covers(own.path(), own.file_type().is_dir()))
            .flatten()
        {
            if entry.file_type().is_dir() {
                folders.insert(entry.into_path());
            } else if let Some(found) = entry
                .path()
                .metadata()
                .ok()
                .filter(|found| found.is_file() && !own_output.contains(&Some((found.dev(), found.ino()))))
            {
                let target = entry.path_is_symlink().then(|| entry.path().canonicalize().ok()).flatten();
                folders.extend(target.as_deref().and_then(Path::parent).map(Path::to_owned));
                files.insert(
                    entry.into_path(),
                    Stamp { size: found.len(), changed_at: [found.ctime(), found.ctime_nsec()], inode: found.ino() },
                );
            }
        }
    }
    (files, folders)
}

pub(crate) fn differences(old: &Stamps, new: &Stamps) -> Vec<PathBuf> {
    let gone = old.keys().filter(|file| !new.contains_key(*file));
    new.keys().filter(|file| old.get(*file) != new.get(*file)).chain(gone).cloned().collect()
}

#[derive(Default, Clone)]
pub(crate) struct Scope {
    pub(crate) inputs: Vec<Input>,
    pub(crate) contexts: Vec<Rc<Context>>,
}

impl Scope {
    fn covers(&self, path: &Path, is_folder: bool) -> bool {
        self.inputs.iter().any(|input| input.covers(path, is_folder))
            || self.contexts.iter().any(|own| own.covers(path, is_folder))
    }

    fn scan(&self) -> (Stamps, HashSet<PathBuf>) {
        let roots =
            self.inputs.iter().map(|input| input.path.clone()).chain(self.contexts.iter().flat_map(|own| own.roots()));
        scan(roots, |path, is_folder| self.covers(path, is_folder))
    }
}

pub(crate) struct Watcher {
    system: RecommendedWatcher,
    stirred: Arc<Notify>,
    /// Since when there have been events that no scan has followed.
    unscanned: Option<Instant>,
    scope: Scope,
    files: Stamps,
    /// Of the files that have changed, since a hook may write one again and again as it was.
    contents: HashMap<PathBuf, Option<Digest>>,
    folders: HashSet<PathBuf>,
    reporter: Reporter,
}

impl Watcher {
    pub(crate) fn new(reporter: Reporter) -> Result<Self, Diagnostic> {
        let stirred = Arc::new(Notify::new());
        let handler = {
            let stirred = stirred.clone();
            move |event: notify::Result<notify::Event>| {
                if !event.is_ok_and(|event| event.kind.is_access()) {
                    stirred.notify_one();
                }
            }
        };
        let system = notify::recommended_watcher(handler)
            .map_err(|error| Diagnostic::new(format!("cannot watch files: {error}")))?;
        Ok(Self {
            system,
            stirred,
            unscanned: None,
            scope: Scope::default(),
            files: Stamps::new(),
            contents: HashMap::new(),
            folders: HashSet::new(),
            reporter,
        })
    }

    /// A file that only now comes into the scope does not count as changed.
    pub(crate) fn set_scope(&mut self, scope: Scope) {
        let (old, (files, folders)) = (std::mem::replace(&mut self.scope, scope), self.scope.scan());
        self.files.retain(|file, _| self.scope.covers(file, false));
        self.files.extend(files.into_iter().filter(|(file, _)| !old.covers(file, false)));
        self.watch(folders);
    }

    fn watch(&mut self, folders: HashSet<PathBuf>) {
        self.folders.difference(&folders).for_each(|folder| _ = self.system.unwatch(folder));
        // Also the known ones, since a folder that was deleted and made again has lost its watch.
        for folder in &folders {
            if let Some(error) =
                self.system.watch(folder, RecursiveMode::NonRecursive).err().filter(|_| folder.exists())
            {
                self.reporter.warn(Diagnostic::new(format!("changes in {} will be missed: {error}", folder.display())));
                break;
            }
        }
        if !folders.is_subset(&self.folders) {
            // Files may have come between the scan and the watch.
            self.stirred.notify_one();
        }
        self.folders = folders;
    }

    /// From `retries_from` on, a file that is saved as it was counts too. Nothing is lost if the future is dropped.
    pub(crate) async fn changes(&mut self, retries_from: Option<Instant>) -> Vec<PathBuf> {
        loop {
            if self.unscanned.is_none() {
                self.stirred.notified().await;
            }
            let started = *self.unscanned.get_or_insert_with(Instant::now);
            while timeout(QUIET, self.stirred.notified()).await.is_ok() && started.elapsed() < LONGEST_WAIT {}
            let (files, folders) = self.scope.scan();
            let mut changed = differences(&self.files, &files);
            if started.elapsed() < DOUBT
                && changed.iter().any(|file| files.get(file).is_none_or(|stamp| stamp.size == 0))
            {
                _ = timeout(DOUBT.saturating_sub(started.elapsed()), self.stirred.notified()).await;
                continue;
            }
            (self.files, self.unscanned) = (files, None);
            self.watch(folders);
            changed.retain(|file| {
                let content = std::fs::read(file).map(Digest::of).ok();
                self.contents.insert(file.clone(), content) != Some(content)
                    || retries_from.is_some_and(|from| started > from)
            });
            if !changed.is_empty() {
                return changed;
            }
        }
    }
}
