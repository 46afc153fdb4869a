//! The planning table, as one pure function.

use crate::resource::difference::Difference;

/// All that matters about an existing file when it is planned.
#[derive(Clone, Copy, Debug)]
pub(super) struct Situation {
    /// The path, and the address of the resource's own endpoint.
    pub(super) place: Difference,
    pub(super) keepers: Difference,
    pub(super) version: Difference,
    /// `keepers` or `content_version` is certainly set.
    pub(super) pinned: bool,
    /// The configured content against the stored digest. It is `None` if the content is null.
    pub(super) content: Option<Difference>,
    /// Any other attribute, such as the salt or the credentials, changed or is unknown.
    pub(super) settings_changed: bool,
    pub(super) drifted: bool,
    /// `on_drift` is `adopt`, or is unknown.
    pub(super) may_adopt: bool,
    pub(super) imported: bool,
    /// No refresh has seen the host that the apply will reach.
    pub(super) unverified: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Decision {
    Nothing,
    Replace,
    /// An update that writes the file.
    Write,
    /// An update that writes only if the apply sees other values, or finds the file missing. It
    /// may also adopt the host's content.
    Update,
    /// An update that certainly does not write, so `revision` stays known.
    UpdatePinned,
    /// The import found another file than the configuration names. A replacement would delete it.
    RefuseImport,
}

pub(super) fn decide(situation: Situation) -> Decision {
    let adopts = situation.drifted && situation.may_adopt;
    match decide_for_known_host(situation) {
        Decision::Nothing | Decision::UpdatePinned if situation.unverified || adopts => {
            Decision::Update
        }
        decision => decision,
    }
}

fn decide_for_known_host(situation: Situation) -> Decision {
    use Difference::{Changed, Same, Unknown};
    let content_differs = matches!(situation.content, Some(Changed | Unknown));

    // Only an apply can clear the `imported` flag, so an update is always planned.
    if situation.imported {
        return match situation.place {
            Changed => Decision::RefuseImport,
            _ if situation.pinned => Decision::UpdatePinned,
            _ if situation.keepers == Unknown
                || situation.version == Unknown
                || !content_differs =>
            {
                Decision::Update
            }
            _ => Decision::Write,
        };
    }
    if situation.place != Same || situation.keepers != Same {
        return Decision::Replace;
    }
    match situation.version {
        Changed => Decision::Write,
        Unknown => Decision::Update,
        Same if situation.pinned && situation.settings_changed => Decision::UpdatePinned,
        Same if situation.pinned => Decision::Nothing,
        Same if content_differs || (situation.drifted && situation.content.is_some()) => {
            Decision::Write
        }
        Same if situation.settings_changed => Decision::Update,
        Same => Decision::Nothing,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::Decision::*;
    use super::Difference::*;
    use super::*;

    const UNCHANGED: Situation = Situation {
        place: Same,
        keepers: Same,
        version: Same,
        pinned: false,
        content: Some(Same),
        settings_changed: false,
        drifted: false,
        may_adopt: false,
        imported: false,
        unverified: false,
    };

    #[test]
    fn each_row_of_the_table_holds_for_tracked_and_for_pinned() {
        for (row, tracked, pinned) in [
            (UNCHANGED, Nothing, Nothing),
            (
                Situation {
                    content: Some(Changed),
                    ..UNCHANGED
                },
                Write,
                Nothing,
            ),
            (
                Situation {
                    content: Some(Unknown),
                    ..UNCHANGED
                },
                Write,
                Nothing,
            ),
            (
                Situation {
                    content: None,
                    drifted: true,
                    ..UNCHANGED
                },
                Nothing,
                Nothing,
            ),
            (
                Situation {
                    content: None,
                    settings_changed: true,
                    ..UNCHANGED
                },
                Update,
                UpdatePinned,
            ),
            (
                Situation {
                    keepers: Changed,
                    ..UNCHANGED
                },
                Replace,
                Replace,
            ),
            (
                Situation {
                    keepers: Unknown,
                    ..UNCHANGED
                },
                Replace,
                Replace,
            ),
            (
                Situation {
                    version: Changed,
                    content: None,
                    ..UNCHANGED
                },
                Write,
                Write,
            ),
            (
                Situation {
                    version: Unknown,
                    ..UNCHANGED
                },
                Update,
                Update,
            ),
            (
                Situation {
                    drifted: true,
                    ..UNCHANGED
                },
                Write,
                Nothing,
            ),
            (
                Situation {
                    place: Changed,
                    ..UNCHANGED
                },
                Replace,
                Replace,
            ),
            (
                Situation {
                    place: Unknown,
                    ..UNCHANGED
                },
                Replace,
                Replace,
            ),
            (
                Situation {
                    settings_changed: true,
                    ..UNCHANGED
                },
                Update,
                UpdatePinned,
            ),
            (
                Situation {
                    unverified: true,
                    ..UNCHANGED
                },
                Update,
                Update,
            ),
            (
                Situation {
                    unverified: true,
                    content: Some(Changed),
                    ..UNCHANGED
                },
                Write,
                Update,
            ),
            (
                Situation {
                    imported: true,
                    ..UNCHANGED
                },
                Update,
                UpdatePinned,
            ),
            (
                Situation {
                    imported: true,
                    content: Some(Changed),
                    ..UNCHANGED
                },
                Write,
                UpdatePinned,
            ),
            (
                Situation {
                    imported: true,
                    place: Changed,
                    ..UNCHANGED
                },
                RefuseImport,
                RefuseImport,
            ),
        ] {
            assert_eq!(decide(row), tracked, "{row:?}");
            let pinned_row = Situation {
                pinned: true,
                ..row
            };
            assert_eq!(decide(pinned_row), pinned, "{pinned_row:?}");
        }
    }

    fn differences() -> impl Strategy<Value = Difference> {
        prop_oneof![3 => Just(Same), 1 => Just(Changed), 1 => Just(Unknown)]
    }

    prop_compose! {
        fn situations()(
            place in differences(),
            keepers in differences(),
            version in differences(),
            content in prop::option::of(differences()),
            [pinned, settings_changed, drifted, imported, unverified] in any::<[bool; 5]>(),
        ) -> Situation {
            Situation {
                place,
                keepers,
                version,
                pinned,
                content,
                settings_changed,
                drifted,
                may_adopt: false,
                imported,
                unverified,
            }
        }
    }

    /// By the time of the apply, an unknown value has become known.
    fn at_apply(planned: Difference, later: Difference) -> Difference {
        match (planned, later) {
            (Unknown, Same) => Same,
            (Unknown, _) => Changed,
            (known, _) => known,
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 4096,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn a_pinned_file_ignores_content_and_drift(one in situations(), other in situations()) {
            let pinned = Situation { pinned: true, ..one };
            let changed = Situation { content: other.content, drifted: other.drifted, ..pinned };
            prop_assert_eq!(decide(pinned), decide(changed));
        }

        #[test]
        fn an_import_is_always_planned_and_never_replaced(situation in situations()) {
            let decision = decide(Situation { imported: true, ..situation });
            prop_assert!(!matches!(decision, Nothing | Replace));
            prop_assert!(!(situation.pinned && decision == Write));
        }

        #[test]
        fn null_content_is_written_only_for_a_new_version(situation in situations()) {
            let decision = decide(Situation { content: None, ..situation });
            prop_assert!(decision != Write || situation.version == Changed);
        }

        /// Terraform rejects an apply whose own plan contradicts the first.
        #[test]
        fn the_plan_at_apply_agrees_with_the_first(first in situations(), later in situations()) {
            let second = Situation {
                place: at_apply(first.place, later.place),
                keepers: at_apply(first.keepers, later.keepers),
                version: at_apply(first.version, later.version),
                content: later.content,
                ..first
            };
            match decide(first) {
                UpdatePinned => prop_assert!(matches!(decide(second), UpdatePinned | RefuseImport)),
                Write | Update => prop_assert_ne!(decide(second), Replace),
                Nothing | Replace | RefuseImport => {}
            }
        }
    }
}
