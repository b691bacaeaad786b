"""Draw a synthetic prostate cohort for the demo. No pixel comes from a patient, and every slide says so."""
