# Gradle keeps absolute paths in the binary files of .gradle/, which include its configuration cache.
changes="build.gradle src/main/java/Shop.java"
setup() {
    java_project; ignore .gradle build; put settings.gradle 'rootProject.name = "shop"'
    put gradle.properties org.gradle.configuration-cache=true org.gradle.daemon=false
    put build.gradle 'plugins { id "application" }' 'repositories { mavenCentral() }' \
        'application { mainClass = "Shop" }' 'dependencies { implementation "org.hamcrest:hamcrest:2.2" }'
}
build() { gradle -q check run; }
edit() {
    # The first build runs while the configuration cache is still valid.
    reword src/main/java/Shop.java; build
    sed -i s/org.hamcrest:hamcrest:2.2/org.opentest4j:opentest4j:1.3.0/ build.gradle
}
