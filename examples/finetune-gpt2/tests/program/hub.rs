//! Downloads, from a mock of the hub on the loopback interface.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use crate::fixture::Fixture;

const FILES: [&str; 3] = ["config.json", "tokenizer.json", "model.safetensors"];
const REPOSITORY: &str = "cache/models--owner--tiny";
const FROM_HUB: &str = "--steps 1 --model owner/tiny";

/// The commit `aa` has the fixture's model. Every file of any other is garbage.
struct Hub {
    files: BTreeMap<&'static str, Vec<u8>>,
    main: &'static str,
    /// Where `main` is after the next request.
    next_main: &'static str,
    ignores_revisions: bool,
    /// If the weights are to be cut off, whether their response then gives its shorter length.
    cut: Option<bool>,
    /// Whether sizes come as those of large files do, with a redirect to another host.
    links_files: bool,
}

impl Hub {
    fn serve(fixture: &mut Fixture) -> Arc<Mutex<Hub>> {
        let files = FILES.map(|file| (file, fixture.read(&format!("tiny/{file}")))).into();
        let hub = Arc::new(Mutex::new(Hub {
            files,
            main: "aa",
            next_main: "aa",
            ignores_revisions: false,
            cut: None,
            links_files: false,
        }));
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        fixture.hub = Some(format!("http://{}", listener.local_addr().unwrap()));
        let shared = hub.clone();
        thread::spawn(move || {
            for stream in listener.incoming() {
                shared.lock().unwrap().answer(stream.unwrap());
            }
        });
        hub
    }

    fn answer(&mut self, mut stream: TcpStream) {
        let lines = BufReader::new(&stream).lines().map(Result::unwrap);
        let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let words: Vec<_> = request[0].split(' ').collect();
        let route = words[1].strip_prefix("/owner/tiny/resolve/").unwrap();
        let (revision, file) = route.split_once('/').unwrap();
        let main = std::mem::replace(&mut self.main, self.next_main);
        let commit = if revision == "main" || self.ignores_revisions { main } else { revision };

        let Some(number) = FILES.iter().position(|known| *known == file) else {
            return stream.write_all(b"HTTP/1.1 404 Absent\r\nconnection: close\r\n\r\n").unwrap();
        };
        let mut body = if commit == "aa" { &self.files[file][..] } else { b"garbage" };
        let (mut status, size) = (200, body.len());
        let mut headers = format!("x-repo-commit: {commit}\r\netag: \"{commit}{number}\"\r\n");
        if words[0] == "HEAD" && self.links_files {
            let own = stream.local_addr().unwrap();
            headers += &format!("location: http://{own}/content\r\ncontent-length: 0\r\n");
            headers += &format!("x-linked-size: {size}\r\n");
            (status, body) = (302, b"");
        } else if words[0] == "HEAD" {
            headers += &format!("content-length: {size}\r\n");
            body = b"";
        } else if let Some(gives_length) = self.cut.filter(|_| file == "model.safetensors") {
            body = &body[..size / 2];
            if gives_length {
                headers += &format!("content-length: {}\r\n", body.len());
            }
        }
        let head = format!("HTTP/1.1 {status} Mock\r\nconnection: close\r\n{headers}\r\n");
        stream.write_all(&[head.as_bytes(), body].concat()).unwrap();
    }
}

fn names(fixture: &Fixture, folder: &str) -> Vec<String> {
    let entries = fs::read_dir(fixture.path(&format!("{REPOSITORY}/{folder}"))).unwrap();
    let mut names: Vec<_> =
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

fn assert_fetch_fails(fixture: &Fixture, complaint: &str) {
    fixture.assert_refuses(&format!("{} {FROM_HUB}", crate::TRAIN), complaint);
}

#[test]
fn a_download_that_is_cut_off_is_not_stored() {
    let mut fixture = Fixture::new();
    let (hub, want) = (Hub::serve(&mut fixture), fixture.train("--steps 1 --output plain"));
    for (gives_length, links_files) in [(false, false), (true, false), (false, true)] {
        hub.lock().unwrap().cut = Some(gives_length);
        hub.lock().unwrap().links_files = links_files;
        assert_fetch_fails(&fixture, "bytes, not");
        assert_eq!(names(&fixture, "blobs"), ["aa0", "aa1"]);
        assert_eq!(names(&fixture, "snapshots/aa"), ["config.json", "tokenizer.json"]);
    }

    // Nor is a short file trusted that something else has stored.
    fixture.write(&format!("{REPOSITORY}/blobs/aa2"), "short");
    hub.lock().unwrap().cut = None;
    assert_eq!(fixture.train(FROM_HUB), want);
}

#[test]
fn all_files_are_of_one_commit_though_the_branch_moves() {
    let mut fixture = Fixture::new();
    let (hub, want) = (Hub::serve(&mut fixture), fixture.train("--steps 1 --output plain"));
    hub.lock().unwrap().next_main = "bb";
    assert_eq!(fixture.train(FROM_HUB), want);

    // A later run completes the cached snapshot.
    fs::remove_file(fixture.path(&format!("{REPOSITORY}/snapshots/aa/tokenizer.json"))).unwrap();
    fs::remove_dir_all(fixture.path("finetuned")).unwrap();
    hub.lock().unwrap().ignores_revisions = true;
    assert_fetch_fails(&fixture, "commit bb, not aa");
    hub.lock().unwrap().ignores_revisions = false;
    assert_eq!(fixture.train(FROM_HUB), want);
    assert_eq!(names(&fixture, "snapshots"), ["aa"]);
    assert_eq!(fixture.read(&format!("{REPOSITORY}/refs/main")), b"aa");
}
