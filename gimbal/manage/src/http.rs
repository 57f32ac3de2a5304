//! Just enough HTTP for a scrape: one request a connection, and no request body.

use alloc::{format, string::String, vec::Vec};
use httparse::{EMPTY_HEADER, Request, Status};

use crate::{Machine, Manager};

/// The longest head of a request.
pub const MAX_HEAD_BYTES: usize = 8192;

const MAX_HEADERS: usize = 64;
/// The room for the value of `Content-Length`, which is filled in last so that the body is not copied.
const LENGTH_DIGITS: usize = 10;

/// What has arrived of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Head {
    /// Not yet all of its head.
    Incomplete,
    /// A head of this many bytes.
    Complete(usize),
    /// Something that will never be a head. [`Manager::http`] answers it with an error.
    Bad,
}

/// Looks for the head of a request at the start of `bytes`.
pub fn http_head_len(bytes: &[u8]) -> Head {
    match Request::new(&mut [EMPTY_HEADER; MAX_HEADERS]).parse(bytes) {
        Ok(Status::Complete(len @ ..=MAX_HEAD_BYTES)) => Head::Complete(len),
        Ok(Status::Partial) if bytes.len() < MAX_HEAD_BYTES => Head::Incomplete,
        _ => Head::Bad,
    }
}

/// The method, and the path without its query.
fn target(head: &[u8]) -> Option<(&str, &str)> {
    let mut headers = [EMPTY_HEADER; MAX_HEADERS];
    let mut request = Request::new(&mut headers);
    request.parse(head).ok().filter(Status::is_complete)?;
    Some((request.method?, request.path?.split('?').next()?))
}

impl<M: Machine> Manager<M> {
    /// The whole response to the request with this head. Close the connection after it.
    pub async fn http(&self, head: &[u8]) -> Vec<u8> {
        let target = target(head);
        let (status, complaint) = match target {
            Some(("GET" | "HEAD", "/metrics")) => ("200 OK", None),
            Some(("GET" | "HEAD", _)) => ("404 Not Found", Some("The metrics are at /metrics.\n")),
            Some(_) => ("405 Method Not Allowed", Some("Use GET /metrics.\n")),
            None => ("400 Bad Request", Some("This port speaks plain HTTP/1.1.\n")),
        };
        let mut out: String = format!(
            "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n\
             Allow: GET, HEAD\r\nConnection: close\r\nContent-Length: {:LENGTH_DIGITS$}\r\n\r\n",
            ""
        );
        let body = out.len();
        match complaint {
            Some(text) => out.push_str(text),
            None => self.write_metrics(&mut out).await,
        }
        let length = format!("{:<LENGTH_DIGITS$}\r\n\r\n", out.len() - body);
        out.replace_range(body - length.len()..body, &length);
        if let Some(("HEAD", _)) = target {
            out.truncate(body);
        }
        out.into_bytes()
    }
}
