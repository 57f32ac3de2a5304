//! The commands that send the target's manager one request.

mod arguments;
mod connect;
mod listings;
mod prompt;

use anyhow::{Result, bail};
use gimbal_manage::api::{Changed, Request, Response};
use serde_json::{Value, json};

pub use arguments::Command;
use gimbal_cli::text::say;

use crate::Global;
use crate::client::NOT_UNDERSTOOD;
use crate::output::Output;

impl Command {
    pub fn run(&self, global: &Global) -> Result<Output> {
        if let Some(loss) = self.unconfirmed_loss() {
            prompt::confirm(&loss)?;
        }
        let (request, mut client) = (self.request(), global.client()?);
        let clears = matches!(request, Request::VolumeCreate { .. } | Request::VolumeGrow { .. });
        let mut bar = prompt::Bar::new(if clears { "clearing" } else { "working" });
        let response = client.ask_watching(&request, |done| bar.show(done));
        drop(bar);

        let (text, json) = match response? {
            Response::Changed(changed) => return describe(&changed, global),
            Response::Status(status) => (listings::status(&status), json!(status)),
            Response::Drives(all) => (listings::drives(&all), json!({ "drives": all })),
            Response::Tenants(all) => (listings::tenants(&all), json!({ "tenants": all })),
            Response::Volumes(all) => (listings::volumes(&all), json!({ "volumes": all })),
            _ => bail!(NOT_UNDERSTOOD),
        };
        Ok(Output::success(text, json))
    }
}

fn describe(changed: &Changed, global: &Global) -> Result<Output> {
    changed.warnings.iter().for_each(|warning| say(format_args!("warning: {warning}")));
    let (mut text, mut json) = (format!("{}\n", changed.message), json!(changed));
    if let (Some(connect), Some(tenant)) = (&changed.connect, &changed.tenant) {
        let lines = connect::lines(connect, &tenant.hosts, global.target.resolve()?)?;
        text += match connect.secret {
            Some(_) => "\nThe secret is shown only this once. Connect from Linux with:\n\n",
            None => "\nConnect from Linux with:\n\n",
        };
        text.extend(lines.iter().map(|line| format!("    sudo {line}\n")));
        json["connect"]["commands"] = Value::from(lines);
    }
    Ok(Output::success(text, json))
}
