//! Tenants that come and go in every way, beside an operator who changes volumes and scrapes.

use std::net::SocketAddr;
use std::{fmt, thread};

use gimbal_e2e::{Ledger, Operator, Tenant, scrape};
use gimbal_initiator::{Controller, Error, Namespace, Options, Subsystem, discover};
use rand::{Rng, SeedableRng, rngs::SmallRng};

use crate::Pace;
use crate::cut::{Cutter, Ending};

/// The options of each tenant.
const TENANTS: [&str; 4] = ["--no-auth", "--mutual", "--no-auth --weight 3", "--class latency"];
/// The operator is one more.
const SHARERS: u32 = TENANTS.len() as u32 + 1;

/// A tenant with a volume.
pub struct Member {
    options: Options,
    drive: Subsystem,
    pub ledger: Ledger,
    random: SmallRng,
    cutter: Cutter,
    /// Those that ended with a shutdown, with a plain close, and by a cut.
    sessions: [u64; 3],
}

impl Member {
    fn new(operator: &Operator, index: usize) -> Self {
        let name = format!("tenant{index}");
        let options = operator.add_tenant(&name, TENANTS[index]).options;
        let (size, drive) = (Ledger::BYTES, index % 2);
        operator
            .run(&format!("volume create {name} --size {size} --tenant {name} --drive {drive}"));
        Self {
            drive: discover(operator.address, &options).unwrap().remove(drive),
            options,
            ledger: Ledger::new(index as u64),
            random: SmallRng::seed_from_u64(index as u64),
            cutter: Cutter::default(),
            sessions: [0; 3],
        }
    }

    pub fn open(&self) -> (Controller, Namespace) {
        open(self.drive.address, &self.drive, &self.options).unwrap()
    }

    fn session(&mut self) {
        let Self { options, drive, ledger, random, cutter, sessions } = self;
        let options = Options {
            queues: random.random_range(1..=4),
            header_digest: random.random(),
            data_digest: random.random(),
            obey_credits: random.random(),
            ..options.clone()
        };
        let mut work = |address, batches, random: &mut SmallRng| {
            let (mut controller, namespace) = open(address, drive, &options)?;
            for _ in 0..batches {
                let (depth, most) =
                    (random.random_range(1..=Ledger::DEPTH), 1 << random.random_range(0..6));
                ledger.batch(&mut controller, &namespace, depth, most)?;
            }
            Ok::<_, Error>(controller)
        };
        let batches = random.random_range(0..8);
        let way = random.random_range(0..4).min(2);
        sessions[way] += 1;
        match way {
            0 => work(drive.address, batches, random).unwrap().disconnect().unwrap(),
            1 => drop(work(drive.address, batches, random).unwrap()),
            _ => {
                // As often within the handshakes as within commands and their data.
                let bytes = 2_f64.powf(random.random_range(5.0..20.0)) as usize;
                let ending = match random.random_range(0..16) {
                    0 => Ending::Silence,
                    1..8 => Ending::Reset,
                    _ => Ending::Close,
                };
                let session = |relay| work(relay, u32::MAX, random).err();
                let error = cutter.cut(drive.address, bytes, ending, session);
                let is_cut =
                    matches!(error, Some(Error::Closed | Error::Io(_) | Error::Unusable(_)));
                assert!(is_cut, "{error:?}");
            }
        }
    }
}

fn open(
    address: SocketAddr,
    drive: &Subsystem,
    options: &Options,
) -> Result<(Controller, Namespace), Error> {
    let mut controller = Controller::connect(address, &drive.nqn, options)?;
    let namespace = controller.namespaces()?[0];
    Ok((controller, namespace))
}

pub struct Churn<'a> {
    operator: &'a Operator,
    pub members: Vec<Member>,
    /// Its volumes are deleted while it is connected.
    visitor: Tenant,
    volumes: u64,
}

impl<'a> Churn<'a> {
    pub fn new(operator: &'a Operator) -> Self {
        operator.run("drive init 0");
        operator.run("drive init 1");
        let members = (0..TENANTS.len()).map(|index| Member::new(operator, index)).collect();
        Self { operator, members, visitor: operator.add_tenant("visitor", ""), volumes: 0 }
    }

    pub fn run(&mut self, pace: Pace) {
        let Self { operator, members, visitor, volumes } = self;
        thread::scope(|scope| {
            for member in members {
                scope.spawn(move || pace.repeat(SHARERS, || member.session()));
            }
            pace.repeat(SHARERS, || {
                *volumes += 1;
                let (size, drive) = (Ledger::BYTES, *volumes % 2);
                operator.run(&format!(
                    "volume create brief --size {size} --tenant visitor --drive {drive}"
                ));
                let drive = &discover(operator.address, &visitor.options).unwrap()[drive as usize];
                let (mut controller, namespace) =
                    open(drive.address, drive, &visitor.options).unwrap();
                // It takes the place of the last one, none of whose data may show.
                let mut ledger = Ledger::new(*volumes << 8);
                ledger.batch(&mut controller, &namespace, Ledger::DEPTH, 8).unwrap();
                ledger.audit(&mut controller, &namespace);
                scrape(operator.address.ip());
                operator.run("volume delete brief --yes");
            });
        });
    }

    /// Closes the connections that were left silent.
    pub fn hang_up(&mut self) {
        self.members.iter_mut().for_each(|member| member.cutter = Cutter::default());
    }

    /// Checks all of every volume.
    pub fn audit(&self) {
        for member in &self.members {
            let (mut controller, namespace) = member.open();
            member.ledger.audit(&mut controller, &namespace);
        }
    }
}

impl fmt::Display for Churn<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let members = || self.members.iter();
        let [orderly, abrupt, cut] =
            [0, 1, 2].map(|way| members().map(|it| it.sessions[way]).sum::<u64>());
        let commands: u64 = members().map(|it| it.ledger.commands).sum();
        let worst = members().map(|it| it.ledger.worst).max().unwrap_or_default();
        write!(f, "{orderly} orderly, {abrupt} abrupt and {cut} cut sessions, ")?;
        write!(f, "{} volumes and scrapes, {commands} IOs in all, worst {worst:.0?}", self.volumes)
    }
}
