//! Reads and checks all of an import's input. Only paths stay in memory, and the data waits in a temporary file.

use std::collections::HashMap;
use std::io::Read;
use std::rc::Rc;

use anyhow::{Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use zk_recipes::{Acl, AuthId, CreateMode, Permission, parse_duration, path};

use super::format::{Line, STAND_IN, VERSION};
use super::objects::Objects;
use super::spool::{Span, Spool, Spooled};
use crate::args::Import;
use crate::listing::nodes;

/// JSON can take six bytes for one of data.
const MOST_GROWTH: usize = 6;

/// A node to import. What it leaves out stays as it is, or is the default for a new node.
pub struct Record {
    /// Below the root.
    pub path: Box<str>,
    pub data: Option<Span>,
    pub acl: Option<Rc<[Acl]>>,
    pub mode: CreateMode,
    pub next_sequence: Option<u32>,
    /// If not, the input has only its children.
    pub has_line: bool,
}

pub struct Input {
    /// Depth first, with the root and the parent of each line.
    pub records: Vec<Record>,
    pub data: Spooled,
    /// Whether it is all of a true copy and nothing else, so that no child's number is beyond its parent's counter.
    pub is_exact: bool,
}

struct Reading {
    records: Vec<Record>,
    data: Spool,
    /// Most nodes share a few.
    acls: HashMap<Vec<String>, Rc<[Acl]>>,
    with_acls: bool,
    largest_request: usize,
    is_live: bool,
    /// How many more first lines than last ones it has had, and how many nodes those have counted.
    unfinished: isize,
    counted: usize,
}

impl Input {
    pub fn read(source: impl Read, options: &Import, largest_request: usize) -> Result<Self> {
        let mut objects = Objects::new(source, largest_request.saturating_mul(MOST_GROWTH));
        let mut reading = Reading {
            records: Vec::new(),
            data: Spool::new()?,
            acls: HashMap::new(),
            with_acls: !options.no_acl,
            largest_request,
            is_live: false,
            unfinished: 0,
            counted: 0,
        };
        while let Some(line) = objects.next()? {
            reading.take(line).map_err(|cause| objects.mistake(format_args!("{cause:#}")))?;
        }
        let Reading { mut records, data, is_live, unfinished, counted, .. } = reading;
        let found = nodes(records.len());
        let hint = "if that is meant, add --partial";
        ensure!(
            options.partial || unfinished <= 0,
            "the input ends after {found} with no count, so it was cut short or its export failed; {hint}"
        );
        ensure!(
            options.partial || records.len() >= counted,
            "the input has {found}, and its last line counts {counted}; {hint}"
        );
        ensure!(!records.is_empty(), "the input is empty");
        sort(&mut records);
        if let Some(pair) = records.windows(2).find(|pair| pair[0].path == pair[1].path) {
            bail!("the input has {} twice", pair[0].path);
        }
        let is_exact = !is_live && records.len() == counted;
        add_parents(&mut records);
        Ok(Self { records, data: data.finish()?, is_exact })
    }
}

impl Reading {
    fn take(&mut self, line: Line) -> Result<()> {
        let only = Line::default;
        match line {
            Line { zkr_export: Some(version), live, .. } => {
                ensure!(version <= VERSION, "a later zkr wrote this, and only that can import it");
                ensure!(
                    line == Line { zkr_export: Some(version), live, ..only() },
                    "it has other fields too"
                );
                self.is_live |= live == Some(true);
                self.unfinished += 1;
            }
            Line { nodes: Some(count), .. } => {
                ensure!(line == Line::last(count), "it has other fields too");
                self.unfinished -= 1;
                self.counted = self.counted.saturating_add(count);
            }
            node => {
                let record = self.record(node)?;
                let is_new = self.records.last().is_none_or(|last| last.path != record.path);
                ensure!(is_new, "the input has {} twice", record.path);
                self.records.push(record);
            }
        }
        Ok(())
    }

    fn record(&mut self, line: Line) -> Result<Record> {
        let Some(node) = line.path else { bail!("it has no path") };
        path::validate(&node)?;
        let is_container = line.container.unwrap_or(line.data.as_deref() == Some(STAND_IN));
        let data = match (line.data.filter(|it| !is_container || it != STAND_IN), line.data_base64)
        {
            (text, None) => text.map(|text| text.into_owned().into_bytes()),
            (None, Some(encoded)) => {
                Some(BASE64_STANDARD.decode(encoded).map_err(|it| anyhow!("data_base64: {it}"))?)
            }
            _ => bail!("it has both data and data_base64"),
        };
        let (size, limit) = (node.len() + data.as_ref().map_or(0, Vec::len), self.largest_request);
        ensure!(
            size < limit,
            "its {size} bytes are too large for a request of {limit}; \
             give the servers' jute.maxbuffer as --max-request-size"
        );
        let mode = match (is_container, line.ttl) {
            (false, None) => CreateMode::Persistent,
            (true, None) => CreateMode::Container,
            (false, Some(ttl)) => CreateMode::Ttl(parse_duration(&ttl)?),
            (true, Some(_)) => bail!("a container cannot have a ttl"),
        };
        ensure!(
            line.next_sequence <= Some(i32::MAX.cast_unsigned()),
            "its next_sequence is beyond what a server counts to"
        );
        Ok(Record {
            path: node.into(),
            data: data.map(|data| self.data.push(&data)).transpose()?,
            acl: line
                .acl
                .filter(|_| self.with_acls)
                .map(|entries| self.acl(entries))
                .transpose()?,
            mode,
            next_sequence: line.next_sequence,
            has_line: true,
        })
    }

    fn acl(&mut self, entries: Vec<String>) -> Result<Rc<[Acl]>> {
        if let Some(known) = self.acls.get(&entries) {
            return Ok(Rc::clone(known));
        }
        ensure!(!entries.is_empty(), "its acl is empty; leave it out to get the default");
        let parsed = entries.iter().map(|entry| entry.parse()).collect::<Result<Rc<_>, _>>()?;
        self.acls.insert(entries, Rc::clone(&parsed));
        Ok(parsed)
    }
}

fn sort(records: &mut [Record]) {
    records.sort_unstable_by(|one, other| path::compare(&one.path, &other.path));
}

/// Where the record of `node` is, or else where it would go.
pub fn find(records: &[Record], node: &str) -> Result<usize, usize> {
    records.binary_search_by(|record| path::compare(&record.path, node))
}

fn add_parents(records: &mut Vec<Record>) {
    let families = records.chunk_by(|one, other| one.parent() == other.parent());
    let parents = families.map(|family| family[0].parent()).chain(["/"]);
    let mut missing = Vec::from_iter(parents.filter(|it| find(records, it).is_err()));
    missing.sort_unstable();
    missing.dedup();
    let implied = |parent: &str| Record {
        path: parent.into(),
        data: None,
        acl: None,
        mode: CreateMode::Persistent,
        next_sequence: None,
        has_line: false,
    };
    let implied = Vec::from_iter(missing.into_iter().map(implied));
    records.extend(implied);
    sort(records);
}

impl Record {
    pub fn parent(&self) -> &str {
        path::split(&self.path).0
    }

    /// Whether it has no ACL, or one that gives all of `needs` to every client.
    pub fn allows_anyone(&self, needs: Permission) -> bool {
        self.acl.as_deref().is_none_or(|acl| {
            let open = acl.iter().filter(|entry| *entry.auth_id() == AuthId::anyone());
            open.fold(Permission::NONE, |all, entry| all | entry.permission()).has(needs)
        })
    }

    /// Where it goes.
    pub fn path_under(&self, root: &str) -> String {
        if &*self.path == "/" { root.to_owned() } else { path::join(root, &self.path[1..]) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "{\"path\":\"/\",\"data\":\"größe\\r\\n\"}\n\
                        {\"path\":\"/a\",\"data_base64\":\"/wA=\",\"acl\":[\"world:anyone:r\"]}\n";

    /// Gives a few bytes at a time, as a pipe may.
    struct Trickle<'a>(&'a [u8], fastrand::Rng);

    impl Read for Trickle<'_> {
        fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
            self.0.read(&mut buffer[..self.1.usize(1..9)])
        }
    }

    fn parse(source: impl Read) -> Result<Vec<(String, Option<Vec<u8>>)>> {
        let Input { records, mut data, .. } = Input::read(source, &Import::default(), 1000)?;
        let read = |it: Record| Ok((it.path.into(), it.data.map(|it| data.get(it)).transpose()?));
        records.into_iter().map(read).collect()
    }

    #[test]
    fn a_file_that_was_saved_again_means_the_same() {
        let expected = [("/".into(), Some("größe\r\n".into())), ("/a".into(), Some(vec![0xff, 0]))];
        let windows = format!("\u{feff}{}", FILE.replace('\n', "\r\n"));
        for bytes in [
            windows.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
            windows.into_bytes(),
            FILE.trim_end().into(),
            FILE.replace('\n', "  \n\n").into(),
            FILE.replace(",\"", ",\n  \"").into(),
            FILE.lines().rev().collect::<Vec<_>>().join("\n").into(),
            format!("{{\"zkr_export\":3}}\n{FILE}{{\"nodes\":2}}").into(),
            format!("{{\"zkr_export\":3}}\n{{\"nodes\":1}}\n{FILE}").into(),
            format!("{{\"nodes\":2}}\n{FILE}{{\"zkr_export\":3}}").into(),
        ] {
            assert_eq!(parse(&bytes[..]).unwrap(), expected, "{bytes:?}");
            let trickle = Trickle(&bytes, fastrand::Rng::with_seed(1));
            assert_eq!(parse(trickle).unwrap(), expected, "{bytes:?}");
        }
    }

    #[test]
    fn mistakes_are_shown_with_their_line() {
        for (third, words) in [
            (&br#"{"path":"/b","dat":"x"}"#[..], "line 3: unknown field `dat`"),
            (b"{\"path\":\"/b\",\n\"data\":5}", "line 4: invalid type"),
            (br#"{"path":"/b","data":"x"#, "line 3: the input is cut short"),
            (b"{\"path\":\"/b\",\"data\":\"\xf6\"}", "line 3: it is not UTF-8"),
            (b"```json", "line 3: expected value; the line is ````json`"),
            (b"// prod\n{}", "the line is `// prod`"),
            (br#"["/b"]"#, "line 3: this is an array"),
            (br#"{"data":""}"#, "line 3: it has no path"),
            (br#"{"path":"/../b"}"#, "line 3: use the path"),
            (br#"{"path":"/b\u001b"}"#, "U+001B"),
            (br#"{"path":"/b","data":"","data_base64":""}"#, "line 3: it has both"),
            (br#"{"path":"/b","acl":["digest:me:s3cret:r"]}"#, "a digest entry takes"),
            (br#"{"path":"/b","acl":[]}"#, "line 3: its acl is empty"),
            (br#"{"path":"/b","ttl":"5"}"#, "it needs a unit"),
            (br#"{"path":"/a"}"#, "/a twice"),
            (br#"{"zkr_export":4}"#, "line 3: a later zkr"),
            (br#"{"zkr_export":3}"#, "after 2 nodes with no count"),
            (br#"{"nodes":3}"#, "has 2 nodes, and its last line counts 3"),
        ] {
            let error = format!("{:#}", parse(&[FILE.as_bytes(), third].concat()[..]).unwrap_err());
            assert!(error.contains(words) && !error.contains("s3cret"), "{error}");
        }
    }

    #[test]
    fn endless_input_is_refused_at_its_first_bad_line() {
        for start in ["", "{\"path\":\"/a\",\"data\":\""] {
            let error = parse(start.as_bytes().chain(std::io::repeat(b'x'))).unwrap_err();
            assert!(error.to_string().starts_with("line 1: "), "{error}");
        }
    }
}
