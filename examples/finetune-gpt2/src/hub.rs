//! Files of the Hugging Face hub, kept in the cache that Python's client uses.
//!
//! The `hf-hub` crate would do, but its light versions ask for a file's identity by a ranged GET,
//! which some mirrors answer without it. This asks by HEAD, as Python's client does.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, process};

use ureq::{AgentBuilder, RedirectAuthHeaders, Request};

use crate::{Result, files};

const MAX_REDIRECTS: u32 = 5;
const DEFAULT_TIMEOUT_SECONDS: u64 = 30;
const BYTES_A_REPORT: u64 = 4 << 20;

pub fn is_name(name: &str) -> bool {
    let is_legal = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    let is_part = |part: &str| part.starts_with(|c| c != '.') && part.chars().all(is_legal);
    name.split('/').count() <= 2 && name.split('/').all(is_part)
}

pub fn is_offline() -> bool {
    let is_true = |value: String| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase());
    variable("HF_HUB_OFFLINE").is_some_and(is_true)
}

/// Where `file` of the model `name` is in the cache, after a download if need be.
pub fn fetch(name: &str, file: &str) -> Result<Option<PathBuf>> {
    let cache = variable("HF_HUB_CACHE").map(PathBuf::from).or_else(|| Some(home()?.join("hub")));
    let cache = cache.ok_or("there is no home folder for the cache: set HF_HOME")?;
    let repository = cache.join(format!("models--{}", name.replace('/', "--")));
    let in_snapshot = |commit: &str| repository.join("snapshots").join(commit).join(file);
    let branch = repository.join("refs/main");
    let cached = fs::read_to_string(&branch).ok().map(|commit| in_snapshot(commit.trim()));
    let cached = cached.filter(|path| path.exists());
    if cached.is_some() || is_offline() {
        return Ok(cached);
    }

    let route = format!("/{name}/resolve/main/{file}");
    let Some(Identity { commit, etag }) = identify(&route)? else { return Ok(None) };
    let (blob, path) = (repository.join("blobs").join(&etag), in_snapshot(&commit));
    for folder in [&blob, &path, &branch].into_iter().filter_map(|path| path.parent()) {
        fs::create_dir_all(folder)
            .map_err(|error| format!("cannot create {}: {error}", folder.display()))?;
    }
    if !blob.exists() {
        let partial = blob.with_extension(format!("{}.incomplete", process::id()));
        download(&route, &partial, file).inspect_err(|_| drop(fs::remove_file(&partial)))?;
        fs::rename(partial, &blob)?;
    }
    if !path.exists() {
        #[cfg(unix)]
        std::os::unix::fs::symlink(format!("../../blobs/{etag}"), &path)?;
        #[cfg(not(unix))]
        fs::rename(&blob, &path)?;
    }
    files::write_text(&branch, &commit)?;
    Ok(Some(path))
}

/// The names that the cache gives a snapshot and a file's content.
struct Identity {
    commit: String,
    etag: String,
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
        // They become file names, so they must be plain hashes.
        let hash = |header| {
            let hash = response.header(header)?.trim_start_matches("W/").trim_matches('"');
            let is_plain = !hash.is_empty() && hash.chars().all(|c| c.is_ascii_hexdigit());
            is_plain.then(|| hash.to_owned())
        };
        let commit = hash("x-repo-commit").ok_or("the hub named no commit")?;
        let etag = hash("x-linked-etag").or_else(|| hash("etag")).ok_or("the hub gave no ETag")?;
        return Ok(Some(Identity { commit, etag }));
    }
    Err("the hub redirects too often".into())
}

/// A body that is shorter than it says is an error of the reader.
fn download(route: &str, target: &Path, label: &str) -> Result<()> {
    let response = request("GET", route, MAX_REDIRECTS).call()?;
    let total = response.header("content-length").and_then(|len| len.parse::<u64>().ok());
    let (mut body, mut file, mut log) =
        (response.into_reader(), File::create(target)?, io::stderr());
    let mut done = 0;
    while let bytes @ 1.. = io::copy(&mut (&mut body).take(BYTES_A_REPORT), &mut file)? {
        done += bytes;
        if let Some(total @ 1..) = total.filter(|_| log.is_terminal()) {
            write!(log, "{label}: {}%\r", 100 * done / total)?;
        }
    }
    writeln!(log, "{label}: downloaded {done} bytes")?;
    Ok(file.sync_all()?)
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
        .request(method, &format!("{}{route}", endpoint.trim_end_matches('/')));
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
