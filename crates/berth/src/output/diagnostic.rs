use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};
use berth_manifest::Diagnostic;

#[derive(Clone, Copy)]
pub(super) enum Severity {
    Error,
    Warning,
}

/// As a compiler shows an error.
pub(super) fn render(severity: Severity, problem: &Diagnostic) -> String {
    let level = match severity {
        Severity::Error => Level::ERROR,
        Severity::Warning => Level::WARNING,
    };
    let mut group = Group::with_title(level.primary_title(&problem.message));
    let mut label = problem.label.as_ref().map(super::style::plain);
    if let Some(place) = &problem.place {
        group = match &place.excerpt {
            Some(excerpt) => {
                let snippet = Snippet::source(&excerpt.line).line_start(place.line).path(&place.file);
                group.element(
                    snippet.annotation(AnnotationKind::Primary.span(excerpt.highlight.clone()).label(label.take())),
                )
            }
            None => group.element(Origin::path(&place.file).line(place.line).char_column(place.column)),
        };
    }
    let notes = label.iter().chain(&problem.notes).map(|note| Level::NOTE.message(super::style::plain(note)));
    let hint = problem.hint.iter().map(|hint| Level::HELP.with_name("hint").message(super::style::plain(hint)));
    Renderer::styled().render(&[group.elements(notes.chain(hint))]) + "\n"
}
