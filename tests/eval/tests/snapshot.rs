//! Short runs of every scheduler on every drive, so that a change in behaviour shows as a diff.
//! Accept one with `UPDATE_EXPECT=1 cargo test -p gimbal-eval --test snapshot`.

use gimbal_eval::cases;
use gimbal_eval::contender::Contender;
use gimbal_eval::lab::{Lab, TUNING_SEED};
use gimbal_eval::table::{Table, latency};
use gimbal_flash::Model;

#[test]
fn quick_table_is_unchanged() {
    let names = ["sizes", "types-4k", "3:1-read-128k", "beside-mixed-4k"];
    let headings = ["Drive", "Case", "Scheduler", "MB/s of each group", "p99 of the first"];
    let mut table = Table::new(headings);
    for lab in Model::ALL.map(|model| Lab::new(model).shortened(10)) {
        for name in names {
            let scenario = cases::named(&lab, name).unwrap();
            for contender in Contender::ALL {
                let groups = &lab.run(&scenario, contender, TUNING_SEED).groups;
                let rates: Vec<_> =
                    groups.iter().map(|g| format!("{:.2}", g.rate() / 1e6)).collect();
                let (model, tail) = (lab.model.to_string(), latency(groups[0].p99_micros()));
                table.row([&model, name, contender.title(), &rates.join(", "), &tail]);
            }
        }
    }
    expect_test::expect_file!["quick.md"].assert_eq(&table.to_string());
}
