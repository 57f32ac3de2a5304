//! What a host asks of a controller.

use std::time::Duration;

use gimbal_auth::Keys;
use gimbal_wire::Nqn;
use gimbal_wire::tcp::flag;

/// How to connect. [`Options::new`] gives the defaults.
#[derive(Clone, Debug)]
pub struct Options {
    /// The name that this host claims.
    pub host: Nqn,
    /// The secrets to authenticate with when the target asks. With a controller secret, a subsystem
    /// other than discovery is refused unless it asks. Default none.
    pub keys: Option<Keys>,
    /// IO queues to ask for, each a TCP connection. The target may grant fewer. Default 1.
    pub queues: u16,
    /// Commands at once on each IO queue. The target may allow fewer. Default 127.
    pub depth: u16,
    /// Protect PDU headers with CRC32C. Default off.
    pub header_digest: bool,
    /// Protect data with CRC32C. Default off.
    pub data_digest: bool,
    /// Keep no more commands in flight than the target's credit. With this off, the window is all
    /// that the queues hold. Default on.
    pub obey_credits: bool,
    /// What stands for the credit until the target gives one, which most never do. Default all that
    /// the queues hold.
    pub fixed_window: u16,
    /// Give the most urgent requests a window of their own, and the first of several IO queues, so
    /// that they wait neither for slow writes to end nor behind bulk data in a TCP stream. Their
    /// window is the credit or [`Self::fixed_window`], whichever is more. Default off.
    pub express: bool,
    /// Ask for submission queue flow control. With it off, a target may end a read without a
    /// completion, and so without a credit. Default on.
    pub flow_control: bool,
    /// The target drops the controller after this long without a keep-alive, and those are sent
    /// only during calls: poll at least twice in this time. Zero asks for no timer. Default 30 s.
    pub keep_alive: Duration,
    /// The longest wait for a connection, or for a command once it is sent. Default 30 s.
    pub timeout: Duration,
}

impl Options {
    /// The defaults, for this host.
    pub fn new(host: Nqn) -> Self {
        Self {
            host,
            keys: None,
            queues: 1,
            depth: 127,
            header_digest: false,
            data_digest: false,
            obey_credits: true,
            fixed_window: u16::MAX,
            express: false,
            flow_control: true,
            keep_alive: Duration::from_secs(30),
            timeout: Duration::from_secs(30),
        }
    }

    /// The defaults for a [`View`](crate::view::View): two queues, [`Self::express`], a fixed
    /// window of 32, and a keep-alive time of 10 s.
    pub fn for_view(host: Nqn) -> Self {
        let keep_alive = Duration::from_secs(10);
        Self { queues: 2, express: true, fixed_window: 32, keep_alive, ..Self::new(host) }
    }

    pub(crate) fn digests(&self) -> u8 {
        (u8::from(self.header_digest) * flag::HEADER_DIGEST)
            | (u8::from(self.data_digest) * flag::DATA_DIGEST)
    }
}
