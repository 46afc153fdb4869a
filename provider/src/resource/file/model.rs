use super::source;
use crate::digest::Salt;
use crate::endpoint::{self, Owner};
use crate::framework::{Attribute, Kind, Schema};
use crate::resource::{file_path, ownership};

pub(super) fn schema() -> Schema {
    let text = |name, description| Attribute::optional(name, Kind::String, description);
    let own = vec![
        file_path(),
        text("inline_content", "The content, as text. It is never stored.").write_only(),
        text("inline_content_base64", "The content, as base64. It is never stored.")
            .write_only()
            .checked(|it| source::decode_base64(it).map(drop)),
        text("file_content", "The path of a local file that holds the content. It need not exist before the apply."),
        text(
            "hash_salt",
            "32 hex digits. Marks the content as secret: state then holds a salted Argon2id digest, not a SHA-512.",
        )
        .checked(|it| it.str().unwrap_or_default().parse::<Salt>().map(drop)),
        Attribute::optional(
            "keepers",
            Kind::Map(Box::new(Kind::String)),
            "Pins the content: only a change to this map writes the file again, by replacing it.",
        ),
        text("content_version", "Pins the content: only a change to this value writes the file again, in place."),
        Attribute::optional("overwrite", Kind::Bool, "Set to `false` to fail at create if a file is already there."),
        Attribute::optional("keep_on_destroy", Kind::Bool, "Set to `true` to leave the file on its host at destroy."),
        Attribute::computed("url", Kind::String, "Where the file is."),
        Attribute::computed(
            "revision",
            Kind::String,
            "Random text that is new after each write, and only then. It says nothing about the content.",
        ),
        Attribute::computed("drifted", Kind::Bool, "Whether the last refresh found other content than was written."),
    ];
    let description = "A file on a WebDAV or SFTP host. Its content never reaches state or a plan.";
    let attributes = [
        own,
        ownership::attributes(),
        endpoint::attributes(Owner::Resource),
    ]
    .concat();
    Schema {
        identity: &["url", "hash_salt"],
        ..Schema::new("remotefs_file", description, attributes)
    }
}
