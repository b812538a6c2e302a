stoker_test(data stoker_data
            UNSANITIZED PlainTextTest.TheLimitOnText* JsonLinesTest.TheLimitOnSize* CacheTest.AnEntryDamaged*)
