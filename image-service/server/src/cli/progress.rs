use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// With a total, and without.
type Templates = [&'static str; 2];

const BYTES: Templates = [
    "{msg:9} [{wide_bar}] {bytes}/{total_bytes}, {bytes_per_sec}, ETA {eta}",
    "{msg:9} {bytes}, {bytes_per_sec}",
];
const THINGS: Templates = [
    "{msg:9} [{wide_bar}] {human_pos}/{human_len}, {per_sec:0}, ETA {eta}",
    "{msg:9} {human_pos}, {per_sec:0}",
];

/// Progress on standard error, if that is a terminal. It is wiped when dropped.
#[derive(Default)]
pub struct Bar(Option<ProgressBar>);

impl Bar {
    /// In bytes. A new `activity` starts a new bar, with a rate of its own.
    pub fn show(&mut self, activity: &'static str, done: u64, total: Option<u64>) {
        self.draw(BYTES, activity, done, total);
    }

    /// The same for things that are counted.
    pub fn count(&mut self, activity: &'static str, done: u64, total: Option<u64>) {
        self.draw(THINGS, activity, done, total);
    }

    fn draw(
        &mut self,
        templates: Templates,
        activity: &'static str,
        done: u64,
        total: Option<u64>,
    ) {
        self.0.take_if(|bar| bar.message() != activity);
        let bar = self.0.get_or_insert_with(|| {
            let [with_total, without_total] = templates;
            let (bar, template) = match total {
                Some(total) => (ProgressBar::new(total), with_total),
                None => (ProgressBar::no_length(), without_total),
            };
            let style = ProgressStyle::with_template(template).expect("the template is valid");
            bar.with_style(style.progress_chars("=> "))
                .with_message(activity)
                .with_finish(ProgressFinish::AndClear)
        });
        bar.set_position(done);
    }
}
