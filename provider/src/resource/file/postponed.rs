//! The deletes that wait for their creates, because the plan did not know the new URL.
//!
//! If that turns out to be the old one, the file must never have been absent. Terraform does not
//! say which create belongs to which delete. So the deletes whose plans look alike wait together,
//! until as many creates have fitted those plans.

use parking_lot::Mutex;

use super::model::FileModel;
use super::step::Outline;

#[derive(Default)]
pub(super) struct Postponed(Mutex<Vec<Group>>);

struct Group {
    outline: Outline,
    urls: Vec<String>,
    creates: usize,
}

impl Postponed {
    pub(super) fn add(&self, outline: Outline, url: String) {
        let mut groups = self.0.lock();
        match groups.iter_mut().find(|group| group.outline == outline) {
            Some(group) => group.urls.push(url),
            None => groups.push(Group {
                outline,
                urls: vec![url],
                creates: 0,
            }),
        }
    }

    /// Counts a file that was created. Returns the URLs that wait no longer.
    pub(super) fn count(&self, created: &FileModel) -> Vec<String> {
        let mut groups = self.0.lock();
        let is_complete = |group: &mut Group| {
            group.creates += usize::from(group.outline.fits(created));
            group.creates >= group.urls.len()
        };
        let complete = groups.extract_if(.., is_complete);
        complete.flat_map(|group| group.urls).collect()
    }
}
