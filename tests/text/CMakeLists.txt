stoker_test(text stoker_text
            UNSANITIZED TokenizerTest.LongRunsEnd TokenizerTest.AnyPipelineCutsSafely RealTokenizers.CutSafely*
                        Patterns.WrittenOutRulesClassEachCharacter*)

add_executable(chat_probe chat_probe.cpp)
target_link_libraries(chat_probe PRIVATE stoker_text)
target_compile_options(chat_probe PRIVATE -O0)
