//! The command line, as clap parses it. The doc comments here are also the help, the man pages and the
//! descriptions in shell completions.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::RangedU64ValueParser;
use clap::{Parser, Subcommand};
use zk_recipes::parse_duration;

/// Runs commands under ZooKeeper locks and elections, and shows what is stored.
#[derive(Parser)]
#[command(
    name = "zkr",
    version,
    after_help = "Credentials come from ZK_AUTH: digest:user:password or sasl:user:password."
)]
pub struct Args {
    #[command(subcommand)]
    pub command: Command,
    /// Print JSON, one value a line
    #[arg(long, global = true)]
    pub json: bool,
    #[command(flatten)]
    pub connection: Connection,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// The servers, as zk1:2181,zk2:2181/chroot [env: ZK_CONNECT] [default: localhost:2181]
    #[arg(long, global = true, value_name = "HOSTS")]
    pub connect: Option<String>,
    /// How long the servers keep a silent client's locks [env: ZK_SESSION_TIMEOUT] [default: 10s]
    #[arg(long, global = true, value_name = "TIME", value_parser = parse_duration)]
    pub session_timeout: Option<Duration>,
    /// How long to look for a server [env: ZK_CONNECT_TIMEOUT] [default: 10s]
    #[arg(long, global = true, value_name = "TIME", value_parser = parse_duration)]
    pub connect_timeout: Option<Duration>,
    /// The servers' jute.maxbuffer [env: ZK_MAX_REQUEST_SIZE] [default: 1048575]
    #[arg(long, global = true, value_name = "BYTES")]
    pub max_request_size: Option<usize>,
    /// Use TLS, and trust the authorities in this PEM file [env: ZK_TLS_CA]
    #[arg(long, global = true, value_name = "FILE")]
    pub tls_ca: Option<PathBuf>,
    /// This client's certificate chain, in PEM [env: ZK_TLS_CERT]
    #[arg(long, global = true, value_name = "FILE")]
    pub tls_cert: Option<PathBuf>,
    /// This client's private key, in PEM [env: ZK_TLS_KEY]
    #[arg(long, global = true, value_name = "FILE")]
    pub tls_key: Option<PathBuf>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a command while holding a lock
    #[command(
        after_help = "Exits with the command's status, 75 if the lock was not had in time, or 76 if it was lost."
    )]
    Lock(Lock),
    /// Run a command whenever this process is the leader
    Elect(Elect),
    /// Run a command at set times, on one of the machines that run this
    Cron(Cron),
    #[command(flatten)]
    Query(Query),
    /// Restore what export wrote, under any path
    Import(Import),
    /// Check each server, and show its role, version and round trip
    #[command(after_help = "Exits with 0 if all of them serve, 1 if some do, or 2 if none does.")]
    Status,
    #[command(flatten)]
    Manual(Manual),
}

#[derive(Subcommand)]
pub enum Manual {
    /// Print a script that completes zkr's commands in a shell
    Completions { shell: clap_complete::Shell },
    /// Print the man page
    Man {
        /// Write it to this directory instead, with a page for each command
        #[arg(long)]
        dir: Option<PathBuf>,
    },
}

#[derive(clap::Args)]
pub struct Lock {
    /// The lock's path
    #[arg(value_parser = path)]
    pub path: String,
    /// Give up after this long; 0 tries once
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub timeout: Option<Duration>,
    /// Take a read lock, which shares with other readers
    #[arg(long, group = "kind")]
    pub shared: bool,
    /// Take a write lock, for paths that Java uses as a read-write lock
    #[arg(long, group = "kind")]
    pub write: bool,
    /// Take one permit of a semaphore that has N
    #[arg(long, group = "kind", value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    pub permits: Option<usize>,
    /// Send the command TERM when someone asks for the lock, as `zkr revoke` does
    #[arg(long, conflicts_with = "permits")]
    pub revocable: bool,
    /// The command, which gets ZK_FENCING_TOKEN if the lock is exclusive
    #[arg(last = true, required = true, value_name = "CMD")]
    pub command: Vec<OsString>,
}

#[derive(clap::Args)]
pub struct Elect {
    /// The election's path
    #[arg(value_parser = path)]
    pub path: String,
    /// What others know this candidate as [default: host:pid]
    #[arg(long)]
    pub id: Option<String>,
    /// The command, which gets ZK_FENCING_TOKEN
    #[arg(last = true, required = true, value_name = "CMD")]
    pub command: Vec<OsString>,
}

#[derive(clap::Args)]
pub struct Cron {
    /// The job's path
    #[arg(value_parser = path)]
    pub path: String,
    /// Five fields as in crontab, or six that start with seconds, in quotes
    #[arg(value_name = "EXPR")]
    pub expression: String,
    /// The time zone, such as Europe/Berlin
    #[arg(long, default_value = "UTC")]
    pub zone: String,
    /// How many missed ticks to run
    #[arg(long, value_name = "N", default_value = "1")]
    pub catch_up: usize,
    /// How often to start a tick whose command fails or is cut short
    #[arg(long, value_name = "N", default_value = "1")]
    pub tries: u32,
    /// The command, which gets ZK_FENCING_TOKEN and ZK_DUE
    #[arg(last = true, required = true, value_name = "CMD")]
    pub command: Vec<OsString>,
}

#[derive(Subcommand)]
pub enum Jobs {
    /// Show the scheduled jobs in a subtree, or the last runs of one
    Schedules {
        #[arg(value_parser = path, default_value = "/")]
        path: String,
    },
    /// Keep a scheduled job's ticks from beginning
    Pause {
        #[arg(value_parser = path)]
        path: String,
    },
    /// End a scheduled job's pause
    Resume {
        #[arg(value_parser = path)]
        path: String,
    },
    /// Ask for one more run of a scheduled job
    RunNow {
        #[arg(value_parser = path)]
        path: String,
    },
}

#[derive(Subcommand)]
pub enum Query {
    #[command(flatten)]
    Jobs(Jobs),
    #[command(flatten)]
    Inspect(Inspect),
    #[command(flatten)]
    Nodes(Nodes),
}

#[derive(Subcommand)]
pub enum Inspect {
    /// Show who holds a lock, and who waits
    Holders {
        #[arg(value_parser = path)]
        path: String,
    },
    /// Show each lock, election, shard set and queue in a subtree, and who holds it
    Locks {
        #[arg(value_parser = path, default_value = "/")]
        path: String,
    },
    /// Ask the holder of a lock to let go
    Revoke {
        #[arg(value_parser = path)]
        path: String,
        /// Wait this long for the release, and fail without one
        #[arg(long, value_name = "TIME", value_parser = parse_duration)]
        wait: Option<Duration>,
    },
    /// Remove a holder without asking it; says what that risks, and needs --force
    Evict {
        // As for `rm`, a trailing slash stays an error.
        path: String,
        /// Only the holder with this session
        #[arg(long, value_name = "0xID", value_parser = session)]
        session: Option<i64>,
        /// Go ahead, though its work may overlap with the next holder's
        #[arg(long)]
        force: bool,
    },
    /// Show the leader of an election
    Leader {
        #[arg(value_parser = path)]
        path: String,
        /// Go on to show each change
        #[arg(long)]
        follow: bool,
    },
    /// Make the candidate with this id the next leader of an election
    Transfer {
        #[arg(value_parser = path)]
        path: String,
        id: String,
    },
    /// Show a subtree, and then each change to it
    Watch {
        #[arg(value_parser = path)]
        path: String,
    },
    /// List the registered services, or the instances of one
    Services {
        name: Option<String>,
        /// The registry's path
        #[arg(long, value_parser = path, default_value = "/services")]
        base: String,
    },
}

#[derive(Subcommand)]
pub enum Nodes {
    /// Show a node's data
    Get {
        #[arg(value_parser = path)]
        path: String,
        /// Write the exact bytes, to a file or pipe
        #[arg(long)]
        raw: bool,
    },
    /// Replace a node's data
    #[command(mut_arg("data", |data| data.required_unless_present("file")))]
    Set {
        #[arg(value_parser = path)]
        path: String,
        #[command(flatten)]
        data: Data,
        /// Only if the node has this version
        #[arg(long, value_name = "N", allow_negative_numbers = true)]
        if_version: Option<i32>,
    },
    /// List a node's children
    Ls {
        /// Show each one's ephemeral owner, size, version and time too
        #[arg(short, long)]
        long: bool,
        #[arg(value_parser = path, default_value = "/")]
        path: String,
    },
    /// Show a node's metadata
    Stat {
        #[arg(value_parser = path)]
        path: String,
    },
    /// Show or replace a node's ACL
    Acl(AclOptions),
    /// Show a subtree
    Tree {
        #[arg(value_parser = path, default_value = "/")]
        path: String,
        /// Go only N levels down
        #[arg(long, value_name = "N")]
        depth: Option<usize>,
    },
    /// Count the nodes and bytes in a subtree
    Du {
        #[arg(value_parser = path, default_value = "/")]
        path: String,
        /// Show sums for N levels below it
        #[arg(long, value_name = "N", default_value = "1")]
        depth: usize,
    },
    /// List the nodes in a subtree that pass all the given tests
    Find(Find),
    /// Create a persistent node
    Create {
        /// Create missing parents too
        #[arg(short, long)]
        parents: bool,
        #[arg(value_parser = path)]
        path: String,
        #[command(flatten)]
        data: Data,
    },
    /// Delete a node
    Rm {
        /// Delete all below it too
        #[arg(short, long)]
        recursive: bool,
        /// Delete ephemeral nodes too, which can give a lock two holders
        #[arg(long)]
        force: bool,
        // A trailing slash stays an error here: "/app/$UNSET" must not delete /app.
        path: String,
    },
    /// Write a subtree as it was at one moment, in JSON lines and without its ephemeral nodes
    Export(Export),
}

#[derive(clap::Args)]
pub struct Export {
    #[arg(value_parser = path)]
    pub path: String,
    /// Leave out the ACLs, which is faster
    #[arg(long)]
    pub no_acl: bool,
    /// Write each node as it is read, though others may change meanwhile
    #[arg(long)]
    pub live: bool,
    /// How long to wait for a pause in the writes, once all has been read
    #[arg(long, value_name = "TIME", value_parser = parse_duration, default_value = "30s", conflicts_with = "live")]
    pub timeout: Duration,
}

#[derive(clap::Args, Default)]
pub struct Import {
    /// Where the exported root goes
    #[arg(value_parser = path)]
    pub path: String,
    /// The export, or - for standard input
    #[arg(long, default_value = "-")]
    pub file: PathBuf,
    /// Show what would change, and write nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Change the nodes that exist and differ
    #[arg(long)]
    pub overwrite: bool,
    /// Ignore the ACLs in the file
    #[arg(long)]
    pub no_acl: bool,
    /// Accept an export that lacks its end or some of its lines
    #[arg(long)]
    pub partial: bool,
    /// Which counters for sequential nodes to restore [default: all, unless that would take long]
    #[arg(long, value_name = "WHICH")]
    pub counters: Option<Counters>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Counters {
    /// Every one, however long it takes
    All,
    /// Those of nodes that have numbered children in the file
    Numbered,
    /// Leave them, though new sequential nodes may then clash with imported ones
    None,
}

#[derive(clap::Args)]
pub struct Find {
    #[arg(value_parser = path, default_value = "/")]
    pub path: String,
    /// Go only N levels down
    #[arg(long, value_name = "N")]
    pub depth: Option<usize>,
    /// Its name fits this pattern, such as 'job-*'
    #[arg(long, value_name = "GLOB")]
    pub name: Option<glob::Pattern>,
    /// Its data has this in it
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub contains: Option<OsString>,
    /// It is ephemeral
    #[arg(long)]
    pub ephemeral: bool,
    /// It is an ephemeral node of this session
    #[arg(long, value_name = "0xID", value_parser = session)]
    pub session: Option<i64>,
    /// It has at least N bytes of data
    #[arg(long, value_name = "N")]
    pub min_bytes: Option<usize>,
    /// It has at least N children
    #[arg(long, value_name = "N")]
    pub min_children: Option<u32>,
    /// Its data was last written at least this long ago
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub older: Option<Duration>,
    /// Its data was last written less than this long ago
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub newer: Option<Duration>,
}

#[derive(clap::Args)]
pub struct AclOptions {
    #[arg(value_parser = path)]
    pub path: String,
    /// Replace the ACL with these entries, such as world:anyone:r auth::cdrwa
    #[arg(long, value_name = "SCHEME:ID:PERMISSIONS", num_args = 1..)]
    pub set: Vec<String>,
    /// Only if the node has this aversion
    #[arg(long, value_name = "N", requires = "set", allow_negative_numbers = true)]
    pub if_version: Option<i32>,
    /// Set it on all nodes below it too
    #[arg(short, long, requires = "set", conflicts_with = "if_version")]
    pub recursive: bool,
    /// Set an ACL that lets nobody change it again
    #[arg(long, requires = "set")]
    pub force: bool,
}

#[derive(clap::Args)]
pub struct Data {
    /// The data; put -- before it if it starts with a dash
    #[arg(allow_negative_numbers = true)]
    pub data: Option<OsString>,
    /// Take the data from a file, or from standard input for -
    #[arg(long, conflicts_with = "data")]
    pub file: Option<PathBuf>,
}

/// Shells complete paths with a slash at the end.
fn path(text: &str) -> Result<String, std::convert::Infallible> {
    Ok(text.strip_suffix('/').filter(|rest| !rest.is_empty()).unwrap_or(text).to_owned())
}

/// Without its prefix, an id could be decimal.
fn session(text: &str) -> Result<i64, &'static str> {
    let text = text.trim().to_lowercase();
    let id = text.strip_prefix("0x").and_then(|digits| u64::from_str_radix(digits, 16).ok());
    id.filter(|id| *id != 0)
        .map(u64::cast_signed)
        .ok_or("write it as zkr shows it, as in 0x1000a3f")
}
