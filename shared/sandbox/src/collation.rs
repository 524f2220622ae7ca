//! Compares strings in the sort order of a language, for `localeCompare` in `js/locale.js`.

use icu_collator::options::{AlternateHandling, CaseLevel, CollatorOptions, Strength};
use icu_collator::preferences::{CollationCaseFirst, CollationNumericOrdering};
use icu_collator::{Collator, CollatorPreferences};
use icu_locale_core::Locale;
use rquickjs::{Object, Result};

use crate::arguments::Text;

/// Returns -1, 0 or 1, or `None` if the locale cannot be parsed. `intl_options` are the options of `Intl.Collator`.
pub(crate) fn compare<'js>(
    left: Text<'js>,
    right: Text<'js>,
    locale: String,
    intl_options: Object<'js>,
) -> Result<Option<i32>> {
    let Ok(locale) = locale.parse::<Locale>() else { return Ok(None) };
    let mut preferences = CollatorPreferences::from(&locale);
    match intl_options.get::<_, Option<bool>>("numeric")? {
        Some(true) => preferences.numeric_ordering = Some(CollationNumericOrdering::True),
        Some(false) => preferences.numeric_ordering = Some(CollationNumericOrdering::False),
        None => {}
    }
    match intl_options.get::<_, Option<String>>("caseFirst")?.as_deref() {
        Some("upper") => preferences.case_first = Some(CollationCaseFirst::Upper),
        Some("lower") => preferences.case_first = Some(CollationCaseFirst::Lower),
        Some(_) => preferences.case_first = Some(CollationCaseFirst::False),
        None => {}
    }
    let mut options = CollatorOptions::default();
    match intl_options.get::<_, Option<String>>("sensitivity")?.as_deref() {
        Some("base") => options.strength = Some(Strength::Primary),
        Some("accent") => options.strength = Some(Strength::Secondary),
        Some("case") => {
            options.strength = Some(Strength::Primary);
            options.case_level = Some(CaseLevel::On);
        }
        _ => options.strength = Some(Strength::Tertiary),
    }
    match intl_options.get::<_, Option<bool>>("ignorePunctuation")? {
        Some(true) => options.alternate_handling = Some(AlternateHandling::Shifted),
        Some(false) => options.alternate_handling = Some(AlternateHandling::NonIgnorable),
        None => {}
    }
    let collator = Collator::try_new(preferences, options).ok();
    Ok(collator.map(|collator| collator.compare(&left.get(), &right.get()) as i32))
}
