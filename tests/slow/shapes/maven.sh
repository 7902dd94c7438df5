# Maven lists the absolute paths of its inputs in target/, to compile incrementally.
changes="pom.xml src/main/java/Shop.java"
pom() {
    put pom.xml '<project><modelVersion>4.0.0</modelVersion>' \
        '<groupId>test</groupId><artifactId>shop</artifactId><version>1</version><properties>' \
        '<maven.compiler.source>11</maven.compiler.source><maven.compiler.target>11</maven.compiler.target>' \
        "</properties><dependencies><dependency><groupId>$1</groupId><artifactId>$2</artifactId>" \
        "<version>$3</version></dependency></dependencies></project>"
}
setup() { java_project; ignore target; pom org.hamcrest hamcrest 2.2; }
build() {
    quietly mvn -B test $DEPENDENCY_PLUGIN:build-classpath -Dmdep.outputFile=target/classpath
    java -cp "target/classes:$(cat target/classpath)" Shop
}
edit() { reword src/main/java/Shop.java; pom org.opentest4j opentest4j 1.3.0; }
