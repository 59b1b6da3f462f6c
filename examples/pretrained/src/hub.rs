//! Files of the Hugging Face hub, kept in the cache that Python's client uses.
//!
//! The `hf-hub` crate needs an async runtime and a second storage client. Its older, light versions
//! ask for a file's identity by a ranged GET, which some mirrors answer without it. This asks by
//! HEAD, as Python's client does.

use std::cell::OnceCell;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use indicatif::{ProgressBar, ProgressStyle};
use ureq::{AgentBuilder, RedirectAuthHeaders, Request};

use crate::{Result, files};

const BRANCH: &str = "refs/main";
const MAX_REDIRECTS: u32 = 5;
const DEFAULT_TIMEOUT_SECONDS: u64 = 30;
const PROGRESS: &str = "{msg} {wide_bar} {bytes}/{total_bytes}, {eta} left";

pub fn is_name(name: &str) -> bool {
    let is_legal = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    let is_part = |part: &str| part.starts_with(|c| c != '.') && part.chars().all(is_legal);
    name.split('/').count() <= 2 && name.split('/').all(is_part)
}

pub fn is_offline() -> bool {
    let is_true = |value: String| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase());
    variable("HF_HUB_OFFLINE").is_some_and(is_true)
}

/// One commit of a model: that of `main` in the cache, or else on the hub at the first request.
pub struct Snapshot {
    pub name: String,
    /// The model's folder in the cache.
    repository: PathBuf,
    commit: OnceCell<String>,
}

impl Snapshot {
    pub fn new(name: &str) -> Result<Snapshot> {
        let cache = variable("HF_HUB_CACHE").map(PathBuf::from);
        let cache = cache.or_else(|| Some(home()?.join("hub")));
        let cache = cache.ok_or("there is no home folder for the cache: set HF_HOME")?;
        let repository = cache.join(format!("models--{}", name.replace('/', "--")));
        let cached = fs::read_to_string(repository.join(BRANCH)).unwrap_or_default();
        let commit = plain_hash(cached.trim()).map_or_else(OnceCell::new, OnceCell::from);
        Ok(Snapshot { name: name.into(), repository, commit })
    }

    /// The commit, or the branch until that is known.
    pub fn revision(&self) -> &str {
        self.commit.get().map_or("main", String::as_str)
    }

    /// Where `file` is in the cache, after a download if need be.
    pub fn fetch(&self, file: &str) -> Result<Option<PathBuf>> {
        let in_snapshot =
            |commit: &String| self.repository.join("snapshots").join(commit).join(file);
        let cached = self.commit.get().map(in_snapshot).filter(|path| path.exists());
        if cached.is_some() || is_offline() {
            return Ok(cached);
        }

        let Some(Identity { commit, etag, size }) = identify(&self.route(file))? else {
            return Ok(None);
        };
        let pinned = self.commit.get_or_init(|| commit.clone());
        if commit != *pinned {
            return Err(format!("the hub offers it from commit {commit}, not {pinned}").into());
        }
        let (blob, path) = (self.repository.join("blobs").join(&etag), in_snapshot(&commit));
        let branch = self.repository.join(BRANCH);
        for folder in [&blob, &path, &branch].into_iter().filter_map(|path| path.parent()) {
            fs::create_dir_all(folder)
                .map_err(|error| format!("cannot create {}: {error}", folder.display()))?;
        }
        if !fs::metadata(&blob).is_ok_and(|stored| stored.len() == size) {
            download(&self.route(file), size, &blob, file)?;
        }
        if !path.exists() {
            #[cfg(unix)]
            std::os::unix::fs::symlink(
                "../".repeat(2 + file.matches('/').count()) + "blobs/" + &etag,
                &path,
            )?;
            #[cfg(not(unix))]
            fs::rename(&blob, &path)?;
        }
        // Another client may have moved the branch on since.
        if !branch.exists() {
            files::write_text(&branch, &commit)?;
        }
        Ok(Some(path))
    }

    fn route(&self, file: &str) -> String {
        format!("/{}/resolve/{}/{file}", self.name, self.revision())
    }
}

/// The names that the cache gives a snapshot and a file's content, and the size of that.
struct Identity {
    commit: String,
    etag: String,
    size: u64,
}

/// A hash becomes a file name, so it must have only hexadecimal digits.
fn plain_hash(hash: &str) -> Option<String> {
    let is_plain = !hash.is_empty() && hash.chars().all(|c| c.is_ascii_hexdigit());
    is_plain.then(|| hash.to_owned())
}

fn identify(route: &str) -> Result<Option<Identity>> {
    let mut route = route.to_owned();
    for _ in 0..=MAX_REDIRECTS {
        let response = match request("HEAD", &route, 0).call() {
            Err(ureq::Error::Status(404, _)) => return Ok(None),
            response => response?,
        };
        // A redirect to another host leads to the content, and away from these headers.
        if let Some(next) = response.header("location").filter(|next| next.starts_with('/')) {
            route = next.into();
            continue;
        }
        let hash = |header| {
            plain_hash(response.header(header)?.trim_start_matches("W/").trim_matches('"'))
        };
        let commit = hash("x-repo-commit").ok_or("the hub named no commit")?;
        let etag = hash("x-linked-etag").or_else(|| hash("etag")).ok_or("the hub gave no ETag")?;
        // The length of a redirect is not that of the file.
        let length = response.header("content-length").filter(|_| response.status() == 200);
        let size = response.header("x-linked-size").or(length).and_then(|size| size.parse().ok());
        return Ok(Some(Identity { commit, etag, size: size.ok_or("the hub gave no size")? }));
    }
    Err("the hub redirects too often".into())
}

/// Stores nothing unless `size` bytes arrive. A body that gives no length just ends if it is cut off.
fn download(route: &str, size: u64, target: &Path, label: &str) -> Result<()> {
    let response = request("GET", route, MAX_REDIRECTS).call()?;
    let style = ProgressStyle::with_template(PROGRESS)?;
    let bar = ProgressBar::new(size).with_style(style).with_message(label.to_owned());
    let mut body = bar.wrap_read(response.into_reader());
    files::replace(target, |file| match io::copy(&mut body, file)? {
        sent if sent == size => Ok(()),
        sent => Err(io::Error::other(format!("the hub sent {sent} bytes, not {size}"))),
    })?;
    bar.finish_and_clear();
    Ok(writeln!(io::stderr(), "{label}: downloaded {size} bytes")?)
}

fn request(method: &str, route: &str, redirects: u32) -> Request {
    let endpoint = variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into());
    let timeout = variable("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|seconds| seconds.parse().ok());
    let request = AgentBuilder::new()
        .try_proxy_from_env(true)
        .timeout_read(Duration::from_secs(timeout.unwrap_or(DEFAULT_TIMEOUT_SECONDS)))
        .redirects(redirects)
        .redirect_auth_headers(RedirectAuthHeaders::SameHost)
        .build()
        .request(method, &format!("{}{route}", endpoint.trim_end_matches('/')))
        // Sizes are then those of the files.
        .set("accept-encoding", "identity");
    match variable("HF_TOKEN").or_else(|| fs::read_to_string(home()?.join("token")).ok()) {
        Some(token) => request.set("authorization", &format!("Bearer {}", token.trim())),
        None => request,
    }
}

fn home() -> Option<PathBuf> {
    variable("HF_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(Path::new(&variable("XDG_CACHE_HOME")?).join("huggingface")))
        .or_else(|| Some(env::home_dir()?.join(".cache/huggingface")))
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}
