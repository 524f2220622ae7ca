//! Comparing strings as a language sorts them, for `localeCompare` in `js/locale.js`.

use icu_collator::options::{AlternateHandling, CaseLevel, CollatorOptions, Strength};
use icu_collator::preferences::{CollationCaseFirst, CollationNumericOrdering};
use icu_collator::{Collator, CollatorPreferences};
use icu_locale_core::Locale;
use rquickjs::{Object, Result};

use crate::arguments::Text;

/// Gives -1, 0 or 1, or nothing for a locale that it cannot read. The options are those of `Intl.Collator`.
pub(crate) fn compare<'js>(
    one: Text<'js>,
    other: Text<'js>,
    locale: String,
    given: Object<'js>,
) -> Result<Option<i32>> {
    let Ok(locale) = locale.parse::<Locale>() else { return Ok(None) };
    let mut preferences = CollatorPreferences::from(&locale);
    match given.get::<_, Option<bool>>("numeric")? {
        Some(true) => preferences.numeric_ordering = Some(CollationNumericOrdering::True),
        Some(false) => preferences.numeric_ordering = Some(CollationNumericOrdering::False),
        None => {}
    }
    match given.get::<_, Option<String>>("caseFirst")?.as_deref() {
        Some("upper") => preferences.case_first = Some(CollationCaseFirst::Upper),
        Some("lower") => preferences.case_first = Some(CollationCaseFirst::Lower),
        Some(_) => preferences.case_first = Some(CollationCaseFirst::False),
        None => {}
    }
    let mut options = CollatorOptions::default();
    match given.get::<_, Option<String>>("sensitivity")?.as_deref() {
        Some("base") => options.strength = Some(Strength::Primary),
        Some("accent") => options.strength = Some(Strength::Secondary),
        Some("case") => (options.strength, options.case_level) = (Some(Strength::Primary), Some(CaseLevel::On)),
        _ => options.strength = Some(Strength::Tertiary),
    }
    match given.get::<_, Option<bool>>("ignorePunctuation")? {
        Some(true) => options.alternate_handling = Some(AlternateHandling::Shifted),
        Some(false) => options.alternate_handling = Some(AlternateHandling::NonIgnorable),
        None => {}
    }
    let collator = Collator::try_new(preferences, options).ok();
    Ok(collator.map(|collator| collator.compare(&one.get(), &other.get()) as i32))
}
