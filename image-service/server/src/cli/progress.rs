use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const WITH_TOTAL: &str = "{msg:8} [{wide_bar}] {bytes}/{total_bytes}, {bytes_per_sec}, ETA {eta}";
const WITHOUT_TOTAL: &str = "{msg:8} {bytes}, {bytes_per_sec}";

/// Progress on standard error, if that is a terminal. It is wiped when dropped.
#[derive(Default)]
pub struct Bar(Option<ProgressBar>);

impl Bar {
    /// A new `activity` starts a new bar, with a rate of its own.
    pub fn show(&mut self, activity: &'static str, done: u64, total: Option<u64>) {
        self.0.take_if(|bar| bar.message() != activity);
        let bar = self.0.get_or_insert_with(|| {
            let (bar, template) = match total {
                Some(total) => (ProgressBar::new(total), WITH_TOTAL),
                None => (ProgressBar::no_length(), WITHOUT_TOTAL),
            };
            let style = ProgressStyle::with_template(template).expect("the template is valid");
            bar.with_style(style.progress_chars("=> "))
                .with_message(activity)
                .with_finish(ProgressFinish::AndClear)
        });
        bar.set_position(done);
    }
}
