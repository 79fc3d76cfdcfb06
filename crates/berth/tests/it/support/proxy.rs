//! Servers on loopback that stand between Berth and a real API server.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use super::{BERTH, Running, Scene, eventually};

/// Calls `handle` on a thread for each connection, and gives the address.
pub(crate) fn serve(handle: impl Fn(TcpStream) -> io::Result<()> + Send + Sync + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, handle) = (listener.local_addr().unwrap().to_string(), Arc::new(handle));
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let handle = handle.clone();
            std::thread::spawn(move || handle(stream));
        }
    });
    address
}

/// Copies both ways, and cuts the connection once the client has sent `limit` bytes.
pub(crate) fn relay(client: &TcpStream, upstream: &str, limit: u64) -> io::Result<()> {
    let server = TcpStream::connect(upstream)?;
    std::thread::scope(|scope| {
        scope.spawn(|| io::copy(&mut &server, &mut &*client));
        _ = io::copy(&mut client.take(limit), &mut &server);
        _ = server.shutdown(Shutdown::Both);
        client.shutdown(Shutdown::Both)
    })
}

pub(crate) struct Request {
    /// Such as `PATCH /api/v1/...`.
    pub(crate) line: String,
    headers: Vec<String>,
    pub(crate) body: Vec<u8>,
}

impl Request {
    pub(crate) fn read(stream: &TcpStream) -> io::Result<Self> {
        let mut reader = BufReader::new(stream);
        let mut lines = (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let (line, headers) = (lines.next().ok_or(io::ErrorKind::UnexpectedEof)?, lines.collect());
        let mut request = Self { line, headers, body: Vec::new() };
        request.body = vec![0; request.header("content-length").map_or(0, |length| length.parse().unwrap())];
        reader.read_exact(&mut request.body)?;
        Ok(request)
    }

    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        let mut pairs = self.headers.iter().filter_map(|header| header.split_once(": "));
        pairs.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }

    pub(crate) fn is_write(&self) -> bool {
        !self.line.starts_with("GET ") && !self.line.contains("dryRun")
    }
}

pub(crate) fn respond(mut client: &TcpStream, code: u16, headers: &str, body: &[u8]) -> io::Result<()> {
    write!(client, "HTTP/1.1 {code} Status\r\nconnection: close\r\n{headers}content-length: {}\r\n\r\n", body.len())?;
    client.write_all(body)
}

pub(crate) enum Fault {
    None,
    /// Answers in the server's place.
    Status(u16, &'static str),
    /// Closes the connection without passing the request on.
    Drop,
    /// Closes it once the request has taken effect.
    LoseReply,
    /// Never answers.
    Stall,
    /// Starts a watch, and ends it as too old.
    Expire,
}

/// Speaks plain HTTP/1.1 to Berth, and to the cluster through `kubectl proxy`.
pub(crate) struct FaultProxy {
    pub(crate) address: String,
    _upstream: Running,
}

impl FaultProxy {
    pub(crate) fn start(scene: &Scene<'_>, decide: impl Fn(&Request) -> Fault + Send + Sync + 'static) -> Self {
        let upstream = Running::start(&mut scene.command("kubectl", "proxy --port 0")).until("Starting to serve on");
        let target = upstream.so_far().stdout.split_whitespace().last().unwrap().to_owned();
        let address = serve(move |client| {
            let request = Request::read(&client)?;
            let forward = || {
                let mut server = TcpStream::connect(&target)?;
                write!(server, "{}\r\nconnection: close\r\n{}\r\n\r\n", request.line, request.headers.join("\r\n"))?;
                server.write_all(&request.body).map(|()| server)
            };
            match decide(&request) {
                Fault::None => io::copy(&mut forward()?, &mut &client).map(drop),
                Fault::LoseReply => io::copy(&mut forward()?, &mut io::sink()).map(drop),
                Fault::Drop => Ok(()),
                Fault::Stall => io::copy(&mut &client, &mut io::sink()).map(drop),
                Fault::Expire => {
                    let status = serde_json::json!({"kind": "Status", "status": "Failure", "code": 410, "reason": "Expired", "message": "too old"});
                    respond(
                        &client,
                        200,
                        "",
                        format!("{}\n", serde_json::json!({"type": "ERROR", "object": status})).as_bytes(),
                    )
                }
                Fault::Status(code, message) => {
                    let status = serde_json::json!({"kind": "Status", "code": code, "message": message});
                    respond(
                        &client,
                        code,
                        if code == 429 { "retry-after: 1\r\n" } else { "" },
                        status.to_string().as_bytes(),
                    )
                }
            }
        });
        Self { address, _upstream: upstream }
    }

    pub(crate) fn berth(&self, scene: &Scene<'_>, arguments: &str) -> Running {
        let arguments = format!("{arguments} -n $NS --server http://{}", self.address);
        Running::start(&mut scene.command(BERTH, &arguments))
    }
}

/// Kills what `start` runs at each of its writes in turn, and calls `recover` after each kill and after a whole run.
///
/// A seeded coin decides whether the fatal write still reaches the cluster.
pub(crate) fn kill_at_each_write(scene: &Scene<'_>, start: impl Fn(&FaultProxy) -> Running, recover: impl Fn()) {
    let ([seen, fatal], lands) = ([(); 2].map(|()| Arc::new(AtomicUsize::new(0))), Arc::new(AtomicBool::new(false)));
    let proxy = FaultProxy::start(scene, {
        let (seen, fatal, lands) = (seen.clone(), fatal.clone(), lands.clone());
        move |request| {
            // Renewals come by the clock, and permission reviews store nothing.
            let is_renewal = request.line.starts_with("PUT") && request.line.contains("/leases/");
            let is_counted = request.is_write() && !is_renewal && !request.line.contains("reviews");
            let before = seen.fetch_add(usize::from(is_counted), Ordering::SeqCst);
            match (before + 1).cmp(&fatal.load(Ordering::SeqCst)) {
                std::cmp::Ordering::Equal if is_counted && lands.load(Ordering::SeqCst) => Fault::LoseReply,
                std::cmp::Ordering::Equal if is_counted => Fault::Drop,
                std::cmp::Ordering::Greater => Fault::Drop,
                _ => Fault::None,
            }
        }
    });
    let mut coin = fastrand::Rng::with_seed(super::seed());
    for write in 1.. {
        seen.store(0, Ordering::SeqCst);
        fatal.store(write, Ordering::SeqCst);
        lands.store(coin.bool(), Ordering::SeqCst);
        let mut running = start(&proxy);
        // The retry of the lost write shows that the cluster is done with it.
        eventually("the run is cut off", || running.has_ended() || seen.load(Ordering::SeqCst) > write);
        if running.has_ended() {
            running.finish().ok();
            assert!(write > 6, "only {write} writes");
            return recover();
        }
        drop(running);
        eprintln!("killed at write {write}");
        recover();
    }
}
