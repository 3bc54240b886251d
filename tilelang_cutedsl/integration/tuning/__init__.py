"""The ways of asking for a tuning: TileLang's decorator and class, our function, and TILELANG_CUTEDSL_TUNE."""
