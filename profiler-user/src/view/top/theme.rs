//! Styles. Colour only repeats what words already say.

use ratatui::style::{Color, Modifier, Style};

#[derive(Clone, Copy)]
pub struct Theme {
    pub colour: bool,
}

impl Theme {
    pub const BOLD: Style = Style::new().add_modifier(Modifier::BOLD);
    pub const SOFT: Style = Style::new().add_modifier(Modifier::DIM);
    pub const SELECTED: Style = Style::new().add_modifier(Modifier::REVERSED);

    pub fn from_env() -> Self {
        Self { colour: std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()) }
    }

    pub fn severe(self) -> Style {
        self.tint(Color::Red).patch(Self::BOLD)
    }

    pub fn warning(self) -> Style {
        self.tint(Color::Yellow)
    }

    pub fn good(self) -> Style {
        self.tint(Color::Green)
    }

    pub fn accent(self) -> Style {
        self.tint(Color::Cyan)
    }

    fn tint(self, colour: Color) -> Style {
        if self.colour { Style::new().fg(colour) } else { Style::new() }
    }
}
